"""Writing trace files, and reading them back."""

import json

from tests.support.internals import Problem, read_paths


def plain(id=None, *tools, **fields):
    steps = [{"step_type": "tool_call", "tool": tool, "input": {}, "output": "ok"} for tool in tools]
    steps = [{"step_type": "user_input", "content": "订房"}, *steps, {"step_type": "agent_output", "content": "好了"}]
    return {**({"trace_id": id} if id else {}), "steps": steps, **fields}


def lines(records):
    return "".join((each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)) + "\n" for each in records)


def write(folder, content, name="log.json"):
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    (folder / name).write_bytes(content)
    return folder / name


def read(*paths):
    """The traces, and the problems."""
    found = list(read_paths(paths))
    return [each for each in found if not isinstance(each, Problem)], [
        each for each in found if isinstance(each, Problem)
    ]


def only(folder, content):
    (trace,), problems = read(write(folder, content))
    assert not problems
    return trace
