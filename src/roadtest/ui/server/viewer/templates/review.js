// Keeps a form's input until the server has saved it, and provides the review page's keys. The forms work without this.
function storage(action) {
  try { return action(localStorage); } catch { return null; }  // a browser may refuse storage
}

function showMessage(form, name) {
  for (const each of form.querySelectorAll("[data-message]")) each.hidden = each.dataset.message !== name;
  form.querySelector(`[data-message=${name}][role=alert]`)?.scrollIntoView({ block: "nearest" });
}

function keepDraft(key, field) {
  const draft = { ...JSON.parse(storage((it) => it.getItem(key))), [field.name]: field.value };
  storage((it) => it.setItem(key, JSON.stringify(draft)));
}

function restoreDraft(form, key) {
  const draft = JSON.parse(storage((it) => it.getItem(key)));
  if (!draft) return;
  for (const [name, value] of Object.entries(draft)) form.elements[name].value = value;
  form.closest("details:not(.folded)")?.setAttribute("open", "");
  showMessage(form, "restored");
}

async function send(form, key) {
  const request = { method: "POST", body: new URLSearchParams(new FormData(form)), headers: { Accept: "application/json" } };
  let response, text;
  try {
    response = await fetch(form.action, request);
    text = await response.text();
  } catch {
    showMessage(form, "offline");
    return false;
  }
  if (response.status === 401) {
    showMessage(form, "signed-out");
    return false;
  }
  if (!response.ok || response.headers.get("content-type") !== "application/json") {
    const problem = new DOMParser().parseFromString(text.replace(/<style>.*?<\/style>/s, ""), "text/html").querySelector(".welcome .text");
    form.querySelector("[data-message=refused] span").textContent = problem?.textContent ?? `(${response.status})`;
    showMessage(form, "refused");
    return false;
  }
  storage((it) => it.removeItem(key));
  const next = new URL(JSON.parse(text).next, location);
  if (next.pathname + next.search === location.pathname + location.search) {
    history.replaceState(null, "", next);
    location.reload();
  } else location.assign(next);
  return true;
}

for (const form of document.querySelectorAll("form[data-draft]")) {
  const key = `roadtest draft ${form.dataset.draft}`;
  let busy = false;
  restoreDraft(form, key);
  form.addEventListener("input", (event) => keepDraft(key, event.target));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    busy = await send(form, key);
  });
  addEventListener("pageshow", (event) => event.persisted && busy && location.reload());  // Back, to a saved form
}

for (const input of document.querySelectorAll(".file input")) {
  const title = input.previousElementSibling, prompt = title.textContent;
  input.addEventListener("change", () => { title.textContent = input.files[0]?.name ?? prompt; });
}

// Each control names its key in `data-key`.
const keyed = [...document.querySelectorAll("[data-key]")];
const answerForm = keyed.find((each) => each.form)?.form;

// The queue's address names its trial, so that Back leads to that trial and its answer.
if (answerForm) {
  const here = new URL(location);
  here.searchParams.set("trial", new URL(answerForm.action).searchParams.get("trial"));
  history.replaceState(null, "", here);
}

function savesOnEnter(focused) {
  if (focused.matches("a, button") || (focused.form && focused.form !== answerForm)) return false;
  return !focused.matches("summary") || answerForm.checkValidity();
}

addEventListener("keydown", (event) => {
  if (!keyed.length || event.isComposing || event.keyCode === 229 || event.altKey) return;  // an input method's own Enter
  const typing = event.target.matches("textarea, input:not([type=radio])");
  const key = event.key.toLowerCase();
  const control = keyed.find((each) => each.dataset.key === key);
  if (key === "enter" && answerForm && !event.shiftKey && savesOnEnter(event.target)) answerForm.requestSubmit();
  else if (key === "escape") event.target.blur();
  else if (typing || event.ctrlKey || event.metaKey) return;
  else if (key === "j" || key === "k") scrollBy(0, key === "j" ? 240 : -240);
  else if (!control || event.repeat) return;
  else if (control.matches("a, [type=radio]")) {
    control.focus({ preventScroll: true });  // so that Enter saves, whatever had the focus
    control.click();
  } else control.focus();
  event.preventDefault();
});
