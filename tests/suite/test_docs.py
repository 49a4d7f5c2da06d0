import re
from pathlib import Path

import pytest

from tests.support.internals import SuiteSpec, Task

PAGES = Path(__file__).parents[2] / "docs" / "reference"
EXAMPLES = re.findall(r"```yaml\n(.*?)```", (PAGES / "tasks.md").read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split()[0])
def test_the_task_examples_load(folder, example):
    rest = "" if "id: " in example else "id: t\ntask: hi\nexpected_tools: refund\n"
    assert folder.load(rest + example, world="store:world").warnings == ()


@pytest.mark.parametrize(("page", "model"), [("tasks.md", Task), ("suite.md", SuiteSpec)])
def test_every_key_is_documented(page, model):
    text = (PAGES / page).read_text(encoding="utf-8")
    keys = [info.alias or name for name, info in model.model_fields.items()]
    assert [key for key in keys if not re.search(f"`{key}[`.]", text)] == []
