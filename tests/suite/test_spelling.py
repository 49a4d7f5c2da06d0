import pickle

import pytest

from tests.support.internals import as_written, dump_tasks, dumps

FILES = {
    "t.yaml": "id: t\ntask: hi\nexpected_output: {contains: N}",
    "t.json": '{"id": "t", "task": "hi", "expected_output": {"contains": N}}',
    "t.csv": "id,task,expected_output\nt,hi,contains: N",
}


def spelling(task):
    return as_written(task.success_criteria[0].written()["output"]["contains"])


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("number", ["19.90", "1.5e3", "100.00", "2.5", "7"])
def test_a_number_keeps_its_spelling_in_workers_stores_and_written_files(folder, name, number):
    task = folder.task(FILES[name].replace("N", number), name)
    assert spelling(task) == spelling(pickle.loads(pickle.dumps(task))) == number
    assert f'"contains":{number}' in dumps(task.written()).decode()
    assert spelling(folder.task(dump_tasks([task]))) == number


def test_the_spelling_does_not_change_the_digest(folder):
    first, second = (folder.task(FILES["t.yaml"].replace("N", number)) for number in (".50", "0.5"))
    assert first.digest == second.digest
    assert dumps(first.written()) == dumps(second.written())


def test_data_for_tools_and_traces_holds_plain_floats(folder):
    task = folder.task(
        """
        id: t
        task: hi
        expected_tools: a
        history: [{user: hello}, {tool: a, args: {x: 1.10}, result: 1.10}, {agent: done}]
        setup: {faults: [{tool: a, returns: 1.10}]}
        metadata: {x: 1.10}
        """
    )
    (call,) = task.opening.calls
    values = [call.args["x"], call.result, task.setup.faults[0].returns, task.metadata["x"]]
    assert {type(value) for value in values} == {float}
