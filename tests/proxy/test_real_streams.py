"""Streams that llama.cpp's server wrote for SmolLM2, in each of the three formats. Each has one call of `look`."""

from pathlib import Path

from tests.proxy.scripts import model_steps, task
from tests.support.model_server import Raw

STREAMS = Path(__file__).with_name("llama_cpp")
TOKENS = {"chat": (105, 18), "responses": (116, 25), "messages": (105, 18)}
AGENT = """
import httpx2
from clerks import CHAT_TOOLS, ORIGIN

def run(message):
    api = message.split()[0]
    path, key = "chat/completions" if api == "chat" else api, "input" if api == "responses" else "messages"
    body = {"model": "m", key: [{"role": "user", "content": message}], "tools": CHAT_TOOLS, "stream": True}
    return httpx2.post(f"{ORIGIN}/v1/{path}", json=body | {"stream_options": {"include_usage": True}}).text
"""


def test_a_real_servers_streams_are_read_and_passed_on_unchanged(project, model):
    def script(request):
        data = (STREAMS / f"{request.said[0].split()[0]}.sse").read_bytes()
        return Raw((data[at : at + 97] for at in range(0, len(data), 97)), 200, {"Content-Type": "text/event-stream"})

    model.script = script
    project.write("echo.py", AGENT)
    agent = {"python": "echo:run", "input_only": True}
    project.suite([task(api, "look") for api in TOKENS], agent, world=None, repeats=1)
    project.run()
    trials = project.by_task()
    for api, tokens in TOKENS.items():
        trace, (step,) = trials[api].trace, model_steps(trials[api])
        assert trace.output.strip() == (STREAMS / f"{api}.sse").read_text().strip()
        assert [(call.tool, call.args) for call in trace.calls] == [("look", {"order": "A1"})]
        assert (step.input_tokens, step.output_tokens, step.cancelled, trace.calls_known) == (*tokens, False, True)
