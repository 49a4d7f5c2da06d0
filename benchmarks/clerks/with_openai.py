"""The agent of `benchmarks.model_calls`, as a team would write it: OpenAI's SDK, and no word of roadtest."""

import json
from pathlib import Path

import openai

SETUP = json.loads(Path(__file__).with_name("setup.json").read_text())
CLIENT = openai.OpenAI()


def agent(message: str) -> str:
    talk = [{"role": "system", "content": SETUP["prompts"][message]}, {"role": "user", "content": message}]
    while True:
        reply = CLIENT.chat.completions.create(model="gpt-4o", messages=talk, tools=SETUP["tools"]).choices[0].message
        if not reply.tool_calls:
            return reply.content + SETUP["signature"]
        talk.append({"role": "assistant", "tool_calls": [call.to_dict() for call in reply.tool_calls]})
        talk += [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in reply.tool_calls]
