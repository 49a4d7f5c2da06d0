"""The Chinese of a message quotes the same values as its English, so it is redacted with it."""

import roadtest

AGENT = """
def agent(session):
    return {"output": "好了", "steps": ["li.wei@example.com"]} if session.input == "崩溃" else "li.wei@example.com"
"""


def test_redaction_reaches_the_chinese_of_errors_and_reasons(project):
    project.write("leaky.py", AGENT)
    tasks = [{"id": said, "user_utterances": said, "success_criteria": [{"output": "无"}]} for said in ("崩溃", "回答")]
    project.suite(tasks, agent="leaky:agent")
    project.run(repeats=1)
    trials = project.by_task()
    assert "li.wei" in trials["崩溃"].trace.error_zh and "li.wei" in trials["回答"].checks[0].reason_zh

    export = project.folder / project.write("run.jsonl", project.cli("export").stdout)
    roadtest.import_traces(export, name="redacted", redact=True, store=project.store)
    assert len(redacted := project.trials("redacted")) == 2
    assert "li.wei" not in repr(redacted)
