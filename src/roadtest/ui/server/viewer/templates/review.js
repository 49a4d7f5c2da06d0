// Each control names its key in `data-key`. The form works without this.
const form = document.querySelector(".answer-form");
let sent = false;
form?.addEventListener("submit", (event) => {
  if (sent) event.preventDefault();
  sent = true;
});
addEventListener("pageshow", () => { sent = false; });

addEventListener("keydown", (event) => {
  if (event.isComposing || event.keyCode === 229 || event.altKey) return;  // an input method's own Enter
  const typing = event.target.matches("textarea, input:not([type=radio])");
  const key = event.key.toLowerCase();
  const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  if (key === "enter" && form && !event.shiftKey && !event.target.matches("a, button, summary")) form.requestSubmit();
  else if (key === "escape") event.target.blur();
  else if (typing || event.ctrlKey || event.metaKey) return;
  else if (key === "j" || key === "k") scrollBy(0, key === "j" ? 240 : -240);
  else if (!control || event.repeat) return;
  else if (control.matches("a, [type=radio]")) control.click();
  else control.focus();
  event.preventDefault();
});
