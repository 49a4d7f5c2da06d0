"""Serves a small Hugging Face chat model on loopback, as an OpenAI-compatible endpoint with tool calls.

    python benchmarks/local_model.py --port 8123

It needs torch and transformers, and not roadtest. SmolLM2's chat template has no place for tools, so they are listed
in the system prompt, and calls are read back from `<tool_call>[...]</tool_call>`. Decoding is greedy.
"""

import argparse
import json
import re
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

TOOL_PROMPT = """\
You can call these tools:
<tools>{tools}</tools>

To call tools, reply with this and nothing else:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Their results come back in <tool_response>. When you need no tool, answer the user in plain text."""


def as_plain_chat(request: dict[str, Any]) -> list[dict[str, str]]:
    """The request's messages and tools, as the system, user and assistant texts that the template knows."""
    system = [each["content"] for each in request["messages"] if each["role"] == "system"]
    if tools := [tool["function"] for tool in request.get("tools", [])]:
        system.append(TOOL_PROMPT.format(tools=json.dumps(tools, ensure_ascii=False)))
    chat = [{"role": "system", "content": "\n\n".join(system)}] if system else []
    for message in request["messages"]:
        if message["role"] == "tool":
            chat.append({"role": "user", "content": f"<tool_response>{message['content']}</tool_response>"})
        elif functions := [call["function"] for call in message.get("tool_calls", [])]:
            calls = [{"name": each["name"], "arguments": json.loads(each["arguments"])} for each in functions]
            chat.append(
                {"role": "assistant", "content": f"<tool_call>{json.dumps(calls, ensure_ascii=False)}</tool_call>"}
            )
        elif message["role"] != "system":
            chat.append({"role": message["role"], "content": message["content"]})
    return chat


def as_message(text: str) -> dict[str, Any]:
    """The model's text as a chat message. A call that cannot be read stays text: nothing is repaired for it."""
    found = re.search(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL)
    try:
        written = json.loads(found[1]) if found else []
        functions = [
            {"name": call["name"], "arguments": json.dumps(call.get("arguments", {}), ensure_ascii=False)}
            for call in (written if isinstance(written, list) else [written])
        ]
    except (ValueError, KeyError, TypeError):
        functions = []
    if not functions:
        return {"role": "assistant", "content": text}
    calls = [{"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": each} for each in functions]
    return {"role": "assistant", "content": None, "tool_calls": calls}


class LocalModel:
    def __init__(self, name: str, threads: int) -> None:
        import torch
        import transformers

        torch.set_num_threads(threads)
        self.name = name
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._cache = transformers.DynamicCache()
        self._cached: list[int] = []

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        inputs = self._tokenizer.apply_chat_template(
            as_plain_chat(request), add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        prompt = inputs["input_ids"][0].tolist()
        limit = request.get("max_tokens", 200)
        self._keep_shared_start(prompt)
        tokens = self._model.generate(**inputs, cache=self._cache, max_new_tokens=limit, do_sample=False)
        self._cached = tokens[0].tolist()[: self._cache.get_seq_length()]
        new = tokens[0].tolist()[len(prompt) :]
        message = as_message(self._tokenizer.decode(new, skip_special_tokens=True).strip())
        reason = "tool_calls" if "tool_calls" in message else "length" if len(new) == limit else "stop"
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self.name,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(new), "total_tokens": len(tokens[0])},
        }

    def _keep_shared_start(self, prompt: list[int]) -> None:
        """Reuses the attention cache for the prefix shared with the last prompt, which is mostly the tool list."""
        pairs = list(zip(self._cached, prompt[:-1], strict=False))
        shared = next((index for index, (old, new) in enumerate(pairs) if old != new), len(pairs))
        if shared == 0:
            self._cache = type(self._cache)()
        elif stale := self._cache.get_seq_length() - shared:
            self._cache.crop(-stale)


def serve(model: LocalModel, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            began = time.monotonic()
            response = model.complete(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            print(f"{time.monotonic() - began:.0f} s", response["usage"], response["choices"], file=sys.stderr)
            body = json.dumps(response).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        print(f"{model.name} is at http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a Hugging Face chat model on loopback.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--port", type=int, default=8123)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    serve(LocalModel(options.model, options.threads), options.port)


if __name__ == "__main__":
    main()
