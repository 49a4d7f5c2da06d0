"""Tasks for `bank:actor`, and a way to make calls in a world without starting a worker."""

from contextlib import closing, contextmanager
from uuid import uuid4

from tests.support.internals import Reference, ReferenceCall, replay
from tests.support.project import task

SAID = {"said": {"contains": "Paid"}}


def job(id="t", calls=(), script=None, criteria=(SAID,), **fields):
    return task(id, calls, script, success_criteria=list(criteria), **fields)


def play(suite, *calls, task=0):
    script = Reference(calls=[ReferenceCall(tool=tool, args=args) for tool, args in calls])
    return replay(suite.world, suite.tasks[task], script)


def seen(played):
    """What the agent saw of each call: the error's code, or the result."""
    return [call.error.code if call.error else call.result for call in played.trace.calls]


def changes(played):
    return [str(change) for change in played.trace.state.changes]


@contextmanager
def sandbox(suite, task=0):
    with closing(suite.world.source.open(suite.tasks[task], uuid4().hex)) as opened:
        yield opened
