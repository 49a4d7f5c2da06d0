"""Unfinished replies and providers' errors, in trials of agents that call their models themselves."""

import json

from tests.support.model_server import Fail, ModelServer, Raw, Say

AGENT = """
import json, openai

client = openai.OpenAI(base_url={url!r}, api_key="none", max_retries=0)
TOOLS = [{{"type": "function", "function": {{"name": "refund"}}}}]

def ask(text, **options):
    return client.chat.completions.create(model="m", messages=[{{"role": "user", "content": text}}], **options)

def agent(session):
    case = session.input
    if case == "broken_stream":
        return "".join(chunk.choices[0].delta.content for chunk in ask(case, tools=TOOLS, stream=True))
    if case in ("hides_the_error", "apologizes"):
        try:
            ask(case, tools=TOOLS)
        except openai.APIError:
            if case == "apologizes":
                return "Done what I could."
            raise RuntimeError("no model") from None
    reply = ask(case, **({{}} if case == "no_tools" else {{"tools": TOOLS}})).choices[0]
    if case == "asks_again":
        reply = ask("whole", tools=TOOLS).choices[0]
    if case == "side_call":
        ask("classify")
    return reply.message.content or ""
"""
CUT = Say("Done, and", truncated=True)
PIECE = json.dumps({"choices": [{"index": 0, "delta": {"content": "Done, and"}}]})
CASES = {
    "cut": (CUT, "fail_result"),
    "no_tools": (CUT, "fail_result"),
    "cut_call": (Say("Done", calls=[("refund", {})], truncated=True), "fail_result"),
    "asks_again": (CUT, "pass"),
    "side_call": ("Done. No more to do.", "pass"),
    "broken_stream": (Raw(f"data: {PIECE}\n\n".encode(), headers={"Content-Type": "text/event-stream"}), "error_infra"),
    "malformed": (Fail(500, "error parsing tool call: raw='{'"), "fail_result"),
    "moderated": (Fail(403, "Your input was flagged"), "fail_result"),
    "apologizes": (Fail(400, "Your credit balance is too low"), "error_infra"),
    "hides_the_error": (Fail(400, "Your credit balance is too low"), "error_infra"),
}


def test_an_unfinished_reply_is_no_answer_and_each_error_has_its_culprit(project):
    replies = {case: reply for case, (reply, _) in CASES.items()}
    replies |= {"whole": "Done.", "classify": Say("No", truncated=True)}
    tasks = [{"id": case, "task": case, "success_criteria": [{"output": {"contains": "Done"}}]} for case in CASES]
    with ModelServer(lambda request: replies[request.said[0]]) as server:
        project.write("own_sdk.py", AGENT.format(url=server.url))
        agent = {"python": "own_sdk:agent", "model_proxy": True}
        project.suite(tasks, agent, world=None, tools={"refund": {"returns": "paid", "writes": True}}, repeats=1)
        project.run(concurrency=16)
    assert project.verdicts() == {case: verdict for case, (_, verdict) in CASES.items()}
    assert [call.committed for call in project.by_task()["cut_call"].trace.calls] == [False]
