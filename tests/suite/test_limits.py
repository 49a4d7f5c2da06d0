import io
import zipfile

import pytest

from tests.support.internals import MAX_DEPTH, MAX_FILE_BYTES, MAX_UNPACKED_BYTES, dump_tasks

YAML = "id: t\ntask: hi\nexpected_tools: a\nmetadata:\n  k: "
JSON = '{"id": "t", "task": "hi", "expected_tools": "a",\n\n\n\n"metadata": {"k": '


def nested(head, depth):
    return head + "[" * (depth - 2) + "]" * (depth - 2) + ("}}" if head == JSON else "")


@pytest.mark.parametrize("head", [YAML, JSON])
def test_nesting_is_allowed_up_to_the_limit(folder, head):
    task = folder.task(nested(head, MAX_DEPTH))
    assert folder.task(dump_tasks([task])).digest == task.digest
    for depth in (MAX_DEPTH + 1, 100_000):
        assert folder.problems(nested(head, depth)) == ["tasks.yaml:5: nested deeper than 200 levels"]


@pytest.mark.parametrize(("tool", "loads"), [("a", True), ("[]", False)])
def test_checks_nested_up_to_the_limit(folder, tool, loads):
    text = f"id: t\ntask: hi\nrules: [{'{not: ' * 195}{{never: {tool}}}{'}' * 195}]"
    assert folder.task(text).digest if loads else "`never` must be" in folder.problems(text)[0]


def test_nesting_through_aliases(folder):
    levels = "".join(f"  k{n + 1}: &k{n + 1} {'[' * 90}*k{n}{']' * 90}\n" for n in range(3))
    assert folder.problems(f"{YAML}&k0 x\n{levels}") == ["tasks.yaml:8: nested deeper than 200 levels"]


@pytest.mark.parametrize(("leaf", "levels"), [("x", 12), ("x" * 100_000, 4)], ids=["many", "long"])
def test_alias_bombs(folder, leaf, levels):
    lines = "".join(f"  k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]\n" for n in range(levels))
    assert "aliases expand to more than 1,000,000 nodes" in folder.problems(f"{YAML}&k0 {leaf}\n{lines}")[0]


def test_an_alias_to_its_own_container(folder):
    assert "no finished anchor" in folder.problems(f"{YAML}&me [*me]")[0]


def test_file_size(folder):
    assert "larger than 32 MB" in folder.problems(b" " * (MAX_FILE_BYTES + 1))[0]


def test_a_workbook_that_unpacks_too_far(folder):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("big.xml", bytes(MAX_UNPACKED_BYTES + 1))
    assert "unpacks to more than 128 MB" in folder.problems(stream.getvalue(), "t.xlsx")[0]
