// An agent on the Vercel AI SDK, which knows nothing of roadtest. The first word of the message picks the API.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { appendFileSync, readFileSync } from "node:fs";
import { z } from "zod";

const { input } = JSON.parse(readFileSync(0, "utf8"));
const openai = createOpenAI({ apiKey: "sk-node-key" });
const anthropic = createAnthropic({ apiKey: "sk-node-key" });
const api = input.split(" ")[0];
const model = { chat: openai.chat("gpt-4o"), responses: openai("gpt-4o"), claude: anthropic("claude-haiku-4-5") }[api];

const logged = (name) =>
  tool({
    inputSchema: z.object({ order: z.string() }),
    execute: async ({ order }) => {
      appendFileSync("ran.txt", `${name} ${order}\n`);
      return { did: name, order };
    },
  });

const tools = { look: logged("look"), refund: logged("refund"), delete: logged("delete") };
const result = await (api === "chat" ? generateText : streamText)({ model, tools, prompt: input, stopWhen: stepCountIs(9) });
console.log(await result.text);
