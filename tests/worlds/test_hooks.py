import json
import shutil
import signal
import textwrap

import psutil
import pytest

import roadtest
from roadtest import InfraError, InputError
from tests.support.project import wait_until
from tests.worlds import staging
from tests.worlds.scenes import changes, job, play, sandbox

pytestmark = pytest.mark.usefixtures("two_workers")

WITHDRAW = ("withdraw", {"amount": 3})
SEVEN = [{"state": {"balance": 7}}]
REFERENCE = {"calls": [{"tool": "withdraw", "args": {"amount": 3}}]}


@pytest.fixture(autouse=True)
def service(project):
    shutil.copy(staging.__file__, project.folder)


def events(project):
    file = project.folder / "events"
    return [line.split() for line in file.read_text(encoding="utf-8").splitlines()] if file.exists() else []


def assert_all_torn_down_in_turn(project, count):
    found = events(project)
    assert found == [[event, key] for _, key in found[::2] for event in ("setup", "teardown")]
    assert len(found) == 2 * count
    assert list(project.folder.glob("*.json")) == []


def test_every_ending_is_torn_down_before_the_next_trial(project):
    tasks = [
        job("good", [WITHDRAW], criteria=[*SEVEN, {"same_state_as": "reference"}], reference=REFERENCE),
        job("seeded", [WITHDRAW], criteria=[{"state": {"balance": 2}}], setup={"state": {"balance": 5}}),
        job("raise", [WITHDRAW], {"then": "raise"}),
        job("segfault", [WITHDRAW], {"then": "segfault"}),
        job("block", [WITHDRAW], {"then": "block"}, budget={"seconds": 0.5}),
        job("outage", [WITHDRAW], {"then": "outage", "once": str(project.folder / "once")}, criteria=SEVEN),
    ]
    project.suite(tasks, "bank:async_actor", world="staging:world")
    project.run(concurrency=4)
    assert project.verdicts() == {
        "good": "pass",
        "seeded": "pass",
        "raise": "fail_result",
        "segfault": "fail_result",
        "block": "fail_budget",
        "outage": "pass",
    }
    assert_all_torn_down_in_turn(project, len(tasks) + 3)  # the preflight, the reference and the retry


def test_trials_that_can_share_the_system_overlap(project):
    project.suite([job("t", [WITHDRAW], {"pause": 0.5}, SEVEN)], world={"python": "staging:world", "exclusive": False})
    assert project.run(repeats=4).verdicts["pass"] == 4
    assert [event for event, _ in events(project)][2:4] == ["setup", "setup"]


def test_ctrl_c_tears_down(project):
    project.suite([job(script={"pause": 600, "log": "began"})], world="staging:world")
    run = project.start("run")
    wait_until((project.folder / "began").exists)
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    assert_all_torn_down_in_turn(project, 2)


def test_the_next_run_tears_down_what_a_killed_one_left(project, load, temp):
    project.suite([job(script={"pause": 600, "log": "began"})], world="staging:world")
    run = project.start("run")
    wait_until((project.folder / "began").exists)
    doomed = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    for end in (psutil.Process.suspend, psutil.Process.kill):
        list(map(end, doomed))
    run.wait()
    wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in doomed))
    assert len(list(project.folder.glob("*.json"))) == 1
    suite = load(world="staging:world")
    assert suite.world.source.preflight() == []
    suite.world.close()
    assert_all_torn_down_in_turn(project, 3)
    assert list(temp.glob("roadtest-world-*/")) == []


def test_a_failed_setup_is_torn_down(project, load):
    suite = load(world="staging:world")
    project.write("break_setup", "")
    assert "setup is broken (staging.py:" in suite.world.source.preflight()[0].en
    with pytest.raises(ConnectionError):
        play(suite)
    assert_all_torn_down_in_turn(project, 2)


def test_no_trial_starts_on_the_writes_of_a_failed_teardown(project, load):
    suite = load(world="staging:world")
    with pytest.raises(ConnectionError), sandbox(suite):
        project.write("break_teardown", "")
    with pytest.raises(InfraError, match="teardown keeps failing"):
        play(suite)
    (project.folder / "break_teardown").unlink()
    assert changes(play(suite, WITHDRAW)) == ["~ balance: 10 → 7"]
    assert list(project.folder.glob("*.json")) == []


def test_without_a_reset_a_trial_that_wrote_is_neither_retried_nor_resumed(project):
    project.write("shared.json", {"balance": 10})
    tasks = [job("wrote", [("withdraw", {"amount": 3, "then_fail": True})]), job("idle", script={"then": "outage"})]
    project.suite(tasks, world="staging:unreset")
    project.run()
    assert {task: (trial.verdict, len(trial.attempts)) for task, trial in project.by_task().items()} == {
        "wrote": ("error_infra", 0),
        "idle": ("error_infra", 2),
    }
    assert roadtest.resume(store=project.store).exit_code == 3
    assert project.by_task()["wrote"].attempts == []
    assert json.loads((project.folder / "shared.json").read_text(encoding="utf-8")) == {"balance": 7}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"criteria": [{"same_state_as": "reference"}], "reference": REFERENCE}, "replays these calls for real"),
        ({"setup": {"state": {"balance": 1}}}, "needs a `setup` hook"),
    ],
)
def test_what_needs_a_reset_is_refused_without_one(load, keys, message):
    with pytest.raises(InputError, match=message):
        load(job(**keys), world="staging:unreset")


def test_validating_runs_no_hook(project):
    project.suite([job(reference=REFERENCE)], world="staging:world")
    assert roadtest.validate(project.folder) == [] and events(project) == []


def test_without_a_snapshot_the_state_is_unknown(project, load):
    project.write("blind.py", "from roadtest import World\nworld = World({'a': 1})\nworld.setup(lambda: None)")
    assert play(load(world="blind:world")).trace.state is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return os.environ['NO_SUCH_TOKEN']", "NO_SUCH_TOKEN"),
        ("import no_such_client", "no_such_client"),
        ("raise HTTPError('http://staging', 401, 'Unauthorized', {}, None)", "401"),
        ("return [1]", "must return a dict"),
    ],
)
def test_a_fault_of_configuration_stops_the_run_with_one_message(project, body, message):
    source = f"""
        import os
        from urllib.error import HTTPError
        from roadtest import World
        world = World()
        @world.snapshot
        def snapshot():
            {body}
    """
    project.write("broken.py", textwrap.dedent(source))
    project.suite([job()], world="broken:world")
    with pytest.raises(InputError, match=message) as raised:
        project.run(repeats=50)
    assert [problem.file.endswith("roadtest.yaml") for problem in raised.value.problems] == [True]
