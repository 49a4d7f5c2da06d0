// A bank's agent that pays out without verifying. The OpenTelemetry SDK takes its settings from the environment.
import { SpanStatusCode, trace } from "@opentelemetry/api";
import { NodeSDK } from "@opentelemetry/sdk-node";

const sdk = new NodeSDK();
sdk.start();
const tracer = trace.getTracer("bank");

async function span(name, attributes, work = () => {}) {
  await tracer.startActiveSpan(name, { attributes }, async (current) => {
    await new Promise((resolve) => setTimeout(resolve, 3));
    await work(current);
    current.end();
  });
}

const tool = (name, args) => ({
  "gen_ai.operation.name": "execute_tool",
  "gen_ai.tool.name": name,
  "gen_ai.tool.call.arguments": JSON.stringify(args),
});
const turn = { "gen_ai.operation.name": "invoke_agent", "input.value": "请取 3 元 💶", "output.value": "Paid out 3." };

await span("invoke_agent bank", turn, async (root) => {
  await span("chat gpt-4o", {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.request.temperature": 0.5,
    "gen_ai.response.finish_reasons": ["tool_calls"],
    "gen_ai.usage.input_tokens": 120,
    "gen_ai.usage.output_tokens": 0,
  });
  await span("execute_tool balance", tool("balance", { account: "ann" }), (current) => {
    current.recordException(new RangeError("the ledger is down"));
    current.setStatus({ code: SpanStatusCode.ERROR, message: "the ledger is down" });
  });
  await span("execute_tool withdraw", tool("withdraw", { account: "ann", amount: 3 }), (current) => {
    current.setAttribute("gen_ai.tool.call.result", JSON.stringify({ balance: 7 }));
  });
  console.log(root.spanContext().traceId);
});
await sdk.shutdown();
