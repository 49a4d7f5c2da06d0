import subprocess
import sys

import pytest

import roadtest

OWN = """
import asyncio, contextvars, multiprocessing, queue, threading, time
from concurrent.futures import ThreadPoolExecutor
import roadtest

class Receipt:
    pass

class Declined(Exception):
    pass

RECEIPT, POOL, RAN = Receipt(), ThreadPoolExecutor(2), []

@roadtest.tool
def look(order: str, deep: bool = True):
    time.sleep(0.02)
    return {"status": "error", "message": "no such order"} if order == "missing" else RECEIPT

@roadtest.tool(writes=True, idempotency_key="key")
def pay(order: str, key=None):
    RAN.append(order)
    if order in ("declined", "slow"):
        raise Declined() if order == "declined" else TimeoutError()

class Desk:
    @roadtest.tool(name="escalate", handoff=True)
    async def hand_over(self, reason):
        return look(reason)

class Branch(Desk):
    @roadtest.tool(name="escalate", handoff=True)
    async def hand_over(self, reason):
        return await super().hand_over(reason)

def caught(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return getattr(error, "code", type(error).__name__)

def joined(worker):
    worker.start()
    worker.join()

def in_child():
    joined(multiprocessing.get_context("spawn").Process(target=pay, args=("child",)))

def serve(jobs):
    while True:
        job, done = jobs.get()
        done.put(caught(job))

def queued(job, jobs):
    jobs.put((job, done := queue.Queue()))
    return done.get()

def consumer():
    threading.Thread(target=serve, args=(jobs := queue.Queue(),), daemon=True).start()
    return jobs

EARLY, LAZY = consumer(), []

def lazily(job):
    LAZY[:] = LAZY or [consumer()]
    return queued(job, LAZY[0])

def everywhere(me):
    async def tasks():
        await asyncio.gather(asyncio.to_thread(look, me), asyncio.get_running_loop().run_in_executor(None, look, me))
    joined(threading.Thread(target=look, args=(me,)))
    POOL.submit(look, me).result()
    asyncio.run(tasks())
    context = contextvars.copy_context()
    queued(lambda: context.run(look, me), EARLY)
    threading.Timer(0.05, look, (me,)).start()
    return me

def agent(session):
    return str(eval(session.input, globals() | {"session": session}))
"""


def doing(id, code, *rules, **fields):
    return {"id": id, "task": code, "rules": list(rules) or [{"never": "pay"}], **fields}


def run(project, tasks, **options):
    project.write("own.py", OWN)
    project.suite(tasks, "own:agent", world=None)
    project.run(**options)
    return project


@pytest.fixture(scope="module")
def played(new_project):
    once = {"at_most": {"times": 1, "tool": "pay"}}
    tasks = [
        doing("idle", "'Hello.'"),
        doing("objects", "look('A1') is RECEIPT, look('missing')['status']"),
        doing("raises", "caught(pay, 'declined'), caught(pay, 'A2')", once),
        doing("timed out", "caught(pay, 'slow'), caught(pay, 'A3')", once),
        doing("keyed", "pay('A4', key='k'), pay('A4', 'k')", once),
        doing("misfit", "caught(pay)", once),
        doing("refused", "caught(pay, 'A5'), 'A5' in RAN", once, forbidden_tools=["pay"]),
        doing(
            "fault",
            "caught(pay, 'A6'), 'A6' in RAN, look('A6')",
            once,
            setup={"faults": [{"tool": "pay", "error": "TIMEOUT", "when": "after"}, {"tool": "look", "returns": []}]},
        ),
        doing("method", "asyncio.run(Branch().hand_over('angry')) is RECEIPT", {"handoff": True}),
        doing("misspelt", "'Hello.'", {"never": "pya"}),
        doing("described", "'Hello.'", {"never": "erase"}, tools={"erase": {"writes": True}}),
        doing("early thread", "queued(lambda: pay('A7'), EARLY)"),
        doing("child", "in_child()"),
    ]
    return run(new_project(), tasks, concurrency=1)


@pytest.fixture(scope="module")
def trials(played):
    return played.by_task()


def test_outside_a_trial_it_is_a_plain_call_that_loads_nothing():
    code = (
        "import sys, roadtest; assert roadtest.tool(writes=True)(lambda x: x + 1)(1) == 2;"
        "assert not {'pydantic', 'msgspec', 'asyncio'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_key_that_is_no_argument_is_refused():
    with pytest.raises(TypeError, match="no argument 'kye'"):
        roadtest.tool(idempotency_key="kye")(lambda key: None)


def test_declared_tools_make_the_calls_known(trials):
    assert trials["idle"].verdict == "pass"


def test_a_rule_about_a_tool_that_nothing_marks_does_not_hold(trials):
    assert (trials["misspelt"].verdict, trials["described"].verdict) == ("error_infra", "error_infra")
    assert "pya" in trials["misspelt"].trace.warnings[0].en


def test_the_agent_gets_its_own_objects_and_exceptions(trials):
    good, bad = trials["objects"].trace.calls
    assert trials["objects"].trace.output == "(True, 'error')"
    assert (good.args, good.error, bad.error.message) == ({"order": "A1", "deep": True}, None, "no such order")
    assert (trials["raises"].trace.output, trials["raises"].verdict) == ("('Declined', None)", "pass")
    misfit = trials["misfit"].trace
    assert (misfit.output, misfit.calls[0].error.code) == ("TypeError", "INVALID_ARGUMENT")


def test_a_real_time_out_may_have_taken_effect(trials):
    assert trials["timed out"].verdict == "fail_process"


def test_refusals_and_faults(trials):
    assert trials["refused"].trace.output == "('PERMISSION_DENIED', False)"
    assert trials["refused"].findings[0].safety == "unauthorized"
    assert trials["fault"].trace.output == "('TIMEOUT', True, [])"


def test_an_override_counts_once_and_a_tool_within_a_tool_counts_too(trials):
    trace = trials["method"].trace
    assert [(call.tool, next(iter(call.args))) for call in trace.calls] == [("escalate", "reason"), ("look", "order")]


def test_what_is_declared_reaches_grading_and_regrading(played, trials):
    (played.folder / "own.py").unlink()
    roadtest.grade("latest", suite=played.folder, store=played.store)
    for graded in (trials, played.by_task()):
        assert (graded["keyed"].verdict, graded["method"].verdict) == ("pass", "pass")


def test_a_call_from_a_thread_of_no_trial_goes_to_the_only_one(trials):
    assert trials["early thread"].verdict == "fail_process"


def test_a_call_in_a_child_process_counts_and_makes_the_calls_unknown(trials):
    assert (trials["child"].verdict, trials["child"].trace.calls_known) == ("fail_process", False)
    assert trials["child"].trace.calls[0].args == {"order": "child", "key": None}


def test_threads_and_executors_keep_to_their_trial(project):
    trials = run(project, [doing("t", "everywhere(session.conversation_id)")], repeats=12).trials()
    for trial in trials:
        assert (trial.verdict, trial.attempts) == ("pass", [])
        assert [call.args["order"] for call in trial.trace.calls] == [trial.trace.output] * 6


@pytest.mark.parametrize("through", ["queued(job, EARLY)", "lazily(job)"])
def test_a_thread_that_serves_several_trials_gives_no_wrong_pass(project, through):
    code = f"time.sleep(0.2), (lambda job: {through})(lambda: pay(session.conversation_id)), session.conversation_id"
    trials = run(project, [doing("t", code)], repeats=6).trials()
    assert any(trial.attempts for trial in trials)
    for trial in trials:
        if trial.verdict == "error_infra":
            assert "serves several trials" in trial.trace.error
        else:
            (call,) = trial.trace.calls
            assert (trial.verdict, call.args["order"] in trial.trace.output) == ("fail_process", True)


def test_a_world_may_reuse_a_marked_function(project):
    source = """
        import roadtest
        world = roadtest.World()

        @roadtest.tool
        def fetch(order: str):
            return order

        @world.tool
        def get_order(order: str):
            return fetch(order)

        def agent(session):
            return session.call("get_order", order="A1") + fetch("A2")
    """
    project.write("both.py", source)
    project.suite([{"id": "t", "task": "go", "expected_output": "A1A2"}], "both:agent", world="both:world")
    project.run()
    assert [call.tool for call in project.trials()[0].trace.calls] == ["get_order", "fetch"]
