// Tells the worker when a Node.js child process sends a request that may be for a model. Loaded through NODE_OPTIONS.

function report(method, path, headers) {
  if (method !== "POST" && !/websocket/i.test(headers)) return;
  const [port, token] = process.env.ROADTEST_WORKER_ADDRESS.split(" ");
  const keys = headers.toLowerCase().match(/x-stainless-lang|anthropic-version|authorization/g) || [];
  const message = { method, path: path.split("?")[0], keys, pids: [process.pid, process.ppid] };
  require("net")
    .connect(Number(port), "127.0.0.1")
    .on("data", (answer) => String(answer).includes("stop") && process.exit(1))
    .on("error", () => {}) // the run is over
    .write(`${token}\n${JSON.stringify(message)}\n`);
}

if ("ROADTEST_WATCHED_FILES" in process.env) {
  const { channel } = require("diagnostics_channel");
  module.exports = ["undici:request:create", "http.client.request.start"].map((name) => channel(name));
  for (const each of module.exports) {
    each.subscribe(({ request }) => {
      const headers = request.getHeaders ? request.getHeaders() : [request.headers, request.upgrade];
      report(request.method, request.path, JSON.stringify(headers));
    });
  }
}
