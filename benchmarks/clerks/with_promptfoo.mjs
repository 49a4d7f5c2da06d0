// The same agent in promptfoo: five repeats of a custom provider, whose requests go through promptfoo's own OpenAI
// provider, and so through its cache. The argument is the folder in which promptfoo is installed.
import assert from "node:assert";
import { readFileSync } from "node:fs";

// With its telemetry off, promptfoo still sends one event to say so. This lets only the scripted model be reached.
const send = globalThis.fetch;
globalThis.fetch = async (url, options) =>
  String(url.url ?? url).startsWith(process.env.OPENAI_BASE_URL) ? send(url, options) : new Response("{}");

const promptfoo = await import(`${process.argv[2]}/node_modules/promptfoo/dist/src/index.js`);
const setup = JSON.parse(readFileSync("setup.json", "utf8"));
const model = await promptfoo.loadApiProvider("openai:chat:gpt-4o", { options: { config: { tools: setup.tools } } });

async function agent(message, context) {
  const talk = [{ role: "system", content: setup.prompts[message] }, { role: "user", content: message }];
  for (;;) {
    const { output, error } = await model.callApi(JSON.stringify(talk), context);
    if (error) return { error };
    if (typeof output === "string") return { output: output + setup.signature };
    const calls = output.tool_calls ?? output;
    talk.push({ role: "assistant", tool_calls: calls });
    talk.push(...calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: "ok" })));
  }
}

const checks = [{ type: "contains", value: "Done" }];
const tests = Object.keys(setup.prompts).map((message) => ({ vars: { message }, assert: checks }));
const suite = { prompts: ["{{message}}"], providers: [agent], tests };
const done = await promptfoo.evaluate(suite, { repeat: setup.repeats, cache: true, showProgressBar: false });
const { stats } = await done.toEvaluateSummary();
assert.equal(stats.successes + stats.failures, tests.length * setup.repeats, JSON.stringify(stats));
