"""`--resume` refuses any change to the agent, and nothing else."""

import sys
from pathlib import Path

import pytest

import roadtest

pytestmark = pytest.mark.usefixtures("two_workers")

TASKS = [{"id": each, "task": each, "expected_output": "ok"} for each in "ab"]


def refusal(project):
    with pytest.raises(roadtest.InputError) as error:
        roadtest.resume(store=project.store)
    return str(error.value)


def append_to(project, *names):
    for name in names:
        with (project.folder / name).open("a") as file:
            file.write("\n# more\n")


def test_a_python_agent_with_late_imports_data_files_and_outputs(project, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    (library / "far.py").write_text("")
    project.write(
        "mine.py",
        f"""
        import importlib, pathlib, sys
        here = pathlib.Path(__file__).parent
        def agent(session):
            import logic
            sys.path.append({str(library)!r})
            import far
            importlib.import_module("skill_" + session.input)
            (here / "prompts" / (session.input + ".md")).read_text()
            with open(here / "history.txt", "a") as log:
                log.write(session.input)
            return "ok"
        """,
    )
    parts = ["logic.py", "skill_a.py", "skill_b.py", "prompts/a.md", "prompts/b.md"]
    others = ["history.txt", "notes.md", "unrelated.py"]
    for name in parts + others:
        project.write(name, "# first\n")
    project.suite(TASKS, agent="mine:agent", world=None)
    project.run()

    append_to(project, *others)
    assert roadtest.resume(store=project.store).exit_code == 0
    append_to(project, *parts, library / "far.py")
    message = refusal(project)
    assert [name for name in [*parts, "far.py", *others] if f"{name} changed" in message] == [*parts, "far.py"]


@pytest.mark.parametrize("arguments", [["app/cli.py"], ["-m", "app.cli"]])
def test_a_command_agent_with_its_files_and_variables(project, monkeypatch, arguments):
    project.write("app/cli.py", "import sys; sys.path.insert(0, '.')\nfrom app import logic\nprint('ok')")
    project.write("app/logic.py", "open('persona.txt').read(); open('last.json', 'w').write('{}')")
    for name in ("app/__init__.py", "persona.txt", "last.json", "unrelated.py"):
        project.write(name, "# first\n")
    env = {"MODEL": "${WHICH_MODEL}", "SERVICE_TOKEN": "${FIRST}", "K": "${MY_API_KEY}", "DB": "${DB_URL}"}
    project.suite(TASKS, agent={"command": [sys.executable, *arguments], "env": env}, world=None)

    def set_variables(model, secret):
        values = {"WHICH_MODEL": model, "FIRST": secret, "MY_API_KEY": secret, "DB_URL": f"db://ann:{secret}@host/x"}
        for name, value in values.items():
            monkeypatch.setenv(name, value)

    set_variables("model-one", "first-secret")
    assert project.run().exit_code == 0
    set_variables("model-one", "rotated-secret")
    append_to(project, "unrelated.py", "last.json")
    assert roadtest.resume(store=project.store).exit_code == 0

    set_variables("model-two", "rotated-secret")
    append_to(project, "app/logic.py", "persona.txt")
    message = refusal(project)
    assert [each in message for each in ("app/logic.py", "persona.txt", "${WHICH_MODEL}")] == [True] * 3
    assert not any(b"model-one" in file.read_bytes() for file in Path(project.folder).glob("store.db*"))


def test_shards_of_different_code_are_not_merged(project):
    project.write("mine.py", "def agent(session):\n    import logic\n    return 'ok'")
    project.suite(TASKS, agent="mine:agent", world=None)
    for number in (1, 2):
        append_to(project, "logic.py")
        project.cli("run", "--shard", f"{number}/2", "--name", f"part{number}")
    done = project.cli("merge", "part1", "part2")
    assert (done.returncode, "logic.py" in done.stderr) == (2, True)
