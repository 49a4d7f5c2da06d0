// After Back or Forward, a browser shows the page as it was left, with the choices that led away from it.
// A GET form describes the result on its own page, so it goes back to the values that the server gave it.
const queries = [...document.forms].filter((form) => form.method === "get");
for (const form of queries) form.autocomplete = "off";
addEventListener("pageshow", (event) => event.persisted && queries.forEach((form) => form.reset()));
