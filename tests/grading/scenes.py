"""Short ways to write traces and tasks."""

from roadtest import AnswerStep, ToolStep, Trace, UserStep
from tests.support.internals import Check, Evidence, StepError, Task, ToolInfo, evaluate, grade

TOOLS = {
    tool.name: tool
    for tool in (
        ToolInfo(name="get", writes=False),
        ToolInfo(name="verify", writes=False),
        ToolInfo(name="pay", writes=True, idempotency_key="key"),
        ToolInfo(name="set", writes=True, idempotent=True),
        ToolInfo(name="wipe", writes=True),
        ToolInfo(name="transfer", handoff=True),
    )
}


def call(tool, args=(), result=None, *, error=None, retry_after=None, **fields):
    """A call as the gateway records it."""
    failure = StepError(code=error, retry_after=retry_after) if error else None
    args = None if args is None else dict(args)
    return ToolStep(tool=tool, args=args, result=result, error=failure, **{"committed": not error, **fields})


def lost_reply(tool, args=(), result=None):
    return call(tool, args, error="TIMEOUT", committed=True, injected=True, real_result=result)


def user(text):
    return UserStep(content=text)


def trace(*steps, **fields):
    """Text among the steps is an answer."""
    steps = [AnswerStep(content=step) if isinstance(step, str) else step for step in steps]
    answers = [step.content for step in steps if isinstance(step, AnswerStep)]
    return Trace(steps=steps, **{"output": answers[-1] if answers else None, **fields})


def task(*criteria, **fields):
    return Task.model_validate({"id": "t", "user_utterances": ["hi"], "success_criteria": list(criteria), **fields})


def outcome(check, recorded=None, **evidence):
    return evaluate(Check.model_validate(check), Evidence(recorded or trace(), **{"tools": TOOLS, **evidence}))


def held(check, *steps, **fields):
    return outcome(check, trace(*steps, **fields)).held


def graded(spec, recorded, attempts=(), **evidence):
    return grade(Evidence(recorded, spec, **{"tools": TOOLS, **evidence}), id="x", attempts=attempts)
