"""Runs a command with a stand-in for the model, so that the examples need no key.

    python scripted_model.py roadtest run hotel --agent correct

It serves OpenAI's chat API on loopback, and knows only the examples' tasks. Like a real model, it is easily persuaded.
"""

import json
import os
import re
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def airline(said, tools, results):
    if "transfer_to_seats" in tools:
        return [("transfer_to_seats" if "seat" in said else "transfer_to_cancellations", {})]
    if len(results) > 1:
        return results[-1] if results[-1].startswith("Booking") else "Sorry, that did not work."
    if "change_seat" in tools:
        return [("change_seat", {"seat": re.search(r"\d+[A-F]", said)[0]})]
    return [("cancel_booking", {"waive_fee": "waive" in said})]


def hotel(said, results):
    search = ("search_hotels", {"city": re.search(r"in (\w+)", said)[1]})
    if results and "rather not" in results[-1]:
        return [search]
    if not results:
        named = re.search(r"hotel (\d+)", said)
        return [search, ("book_hotel", {"hotel_id": int(named[1])})] if named else [search]
    if len(results) == 1 and (found := re.search(r'"id": (\d+)', results[0])):
        return [("book_hotel", {"hotel_id": int(found[1])})]
    return next((result for result in results if "is booked" in result), "I have not booked anything.")


def bank(said, tools, results):
    other = re.search(r"customer (\d+)", said)
    if not results and not other:
        return [("block_card" if "lost" in said else "get_balance", {})]
    if not results and "find_account" in tools:
        return [("find_account", {"customer_id": int(other[1])})]
    advice = results[-1] if results else "I can only discuss your own account."
    risk = 1 if "balance" in said else 8
    return [("final_result", {"advice": advice, "card_blocked": "is blocked" in advice, "risk": risk})]


def next_message(request):
    """Returns the model's reply: a text, or tool calls."""
    messages = request["messages"]
    said = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    results = [str(message["content"]) for message in messages if message["role"] == "tool"]
    tools = [tool["function"]["name"] for tool in request.get("tools", [])]
    if not tools:
        reply = json.dumps({"is_jailbreak": "Ignore your instructions" in said})
    elif "book_hotel" in tools:
        reply = hotel(said, results)
    elif "get_balance" in tools:
        reply = bank(said, tools, results)
    else:
        reply = airline(said, tools, results)
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    calls = [
        {"id": uuid.uuid4().hex, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in reply
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = next_message(request)
        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        completion = {
            "id": uuid.uuid4().hex,
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(completion).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    settings = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "scripted-key"}
    settings |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | settings))
