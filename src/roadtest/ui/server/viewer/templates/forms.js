// After Back or Forward, a browser shows the page as it was left, with the choices that led away from it.
// A GET form describes the result on its own page, so it goes back to the values that the server gave it.
const queries = [...document.forms].filter((form) => form.method === "get");
for (const form of queries) form.autocomplete = "off";
addEventListener("pageshow", (event) => event.persisted && queries.forEach((form) => form.reset()));

// A search box would join pasted lines into one phrase. With "…" between them, each line is looked for by itself.
document.querySelector("[type=search]")?.addEventListener("paste", (event) => {
  const lines = event.clipboardData.getData("text").trim().split(/\s*\n\s*/), box = event.target;
  if (lines.length > 1) {
    event.preventDefault();
    box.setRangeText(lines.join(" … "), box.selectionStart, box.selectionEnd, "end");
  }
});
