"""The JSON Schema of suite and task files, made from the types that validate them."""

import ast
import inspect
import sys
from copy import deepcopy
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core.core_schema import ModelSchema

from roadtest.core.registry import IMPORT_PATH
from roadtest.core.trial import CHECK_SECTIONS
from roadtest.suite.spec.agents import AGENT_KINDS, agent_spec_class
from roadtest.suite.spec.base import Spec
from roadtest.suite.spec.checks import CHECK_KINDS, written_form
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}

BY_IMPORT_PATH: Schema = {
    "type": "object",
    "description": "An agent whose kind is written as `module:object`.",
    "not": {"propertyNames": {"not": {"pattern": IMPORT_PATH}}},
}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _one_of(old: Schema, *forms: Schema, description: str | None = None) -> Schema:
    description = description or old.get("description")
    return {"anyOf": list(forms), **({"description": description} if description else {})}


class _WithFieldHelp(GenerateJsonSchema):
    """Describes each field of a spec by its docstring.

    Pydantic's `use_attribute_docstrings` would read them on import, which costs a quarter of a worker's start-up.
    """

    def model_schema(self, schema: ModelSchema) -> Schema:
        result, model = super().model_schema(schema), schema["cls"]
        for base in (each for each in model.__mro__ if issubclass(each, Spec)):
            for name, text in _field_docstrings(base.__module__).get(base.__name__, {}).items():
                if field := model.model_fields.get(name):
                    result["properties"].get(field.alias or name, {}).setdefault("description", text)
        return result


@cache
def _field_docstrings(module: str) -> dict[str, dict[str, str]]:
    """Return the docstrings of a module's fields, by class and field. A module without source has none."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError):
        return {}
    found: dict[str, dict[str, str]] = {}
    for owner in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for pair in pairwise(owner.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found.setdefault(owner.name, {})[name] = inspect.cleandoc(text)
    return found


@cache
def definitions(generator: type[GenerateJsonSchema] = GenerateJsonSchema) -> dict[str, Schema]:
    """Return the schema of every spec class, with the short forms added. The result is shared: do not edit it."""
    agents = [agent_spec_class(kind) for kind in AGENT_KINDS.names()]
    models: list[type[Spec]] = [SuiteSpec, Task, written_form(tuple(CHECK_KINDS.names())), *agents]
    refs, schema = models_json_schema([(model, "validation") for model in models], schema_generator=generator)
    defs: dict[str, Schema] = schema["$defs"]
    defs["Check"] = defs.pop("WrittenCheck") | {"title": "Check", "patternProperties": {IMPORT_PATH: {}}}
    del defs["CheckKind"]
    suite, task, check = (defs[name]["properties"] for name in ("SuiteSpec", "Task", "Check"))
    suite["agents"]["additionalProperties"] = {
        "oneOf": [*(refs[agent, "validation"] for agent in agents), BY_IMPORT_PATH]
    }

    sentence = {**_TEXT, "description": "A sentence for the model judge, or a limit such as `at most 12 steps`."}
    any_check = [_ref("Check"), sentence]
    for keys, key in [(suite, "rules"), *((task, key) for key in CHECK_SECTIONS)]:
        keys[key] = _one_of(keys[key], _list({"anyOf": any_check}), *any_check)
    check["any_of"] = _one_of(check["any_of"], _list({"anyOf": any_check}))
    check["not"] = _one_of(check["not"], *any_check)

    task["task_id"] = {**_TEXT, "description": "Short for `id`."}
    task["task"] = {**_TEXT, "description": "Short for `user_utterances` with one utterance."}
    calls = _list({"anyOf": [_ref("CallPattern"), _TEXT]})
    task["expected_tools"] = _one_of({}, calls, _TEXT, description="Short for a `called` criterion for each tool.")
    task["expected_output"] = {"description": "Short for an `output` criterion: a matcher for the final answer."}
    task["setup"] = _one_of(
        {}, _ref("Setup"), _TEXT, description="The state, clock and faults that a trial starts with."
    )
    del defs["Task"]["required"]

    where = "A file, folder or glob, or a list of those and of tasks."
    suite["tasks"] = _one_of({}, _list({"anyOf": [_ref("Task"), _TEXT]}), _TEXT, description=where)
    suite["$schema"] = task["$schema"] = _TEXT
    return defs


def json_schema() -> dict[str, Any]:
    """Build the JSON Schema for editors, which fits both suite files and task files."""
    defs = deepcopy(definitions(_WithFieldHelp))
    defs["Task"]["allOf"] = [
        {"anyOf": [{"required": [key]} for key in keys]}
        for keys in (("id", "task_id"), ("user_utterances", "task", "history"))
    ]
    _loosen(defs)
    task_only = [key for key in defs["Task"]["properties"] if key not in defs["SuiteSpec"]["properties"]]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "roadtest",
        "description": "A roadtest suite, a task, or a list of tasks.",
        "type": ["object", "array"],
        "items": _ref("Task"),
        "if": {"type": "object"},
        "then": {
            "if": {"anyOf": [{"required": [key]} for key in task_only]},
            "then": _ref("Task"),
            "else": _ref("SuiteSpec"),
        },
        "$defs": defs,
    }


def _loosen(schema: Any) -> None:
    """Allow a number wherever text is allowed, since editors read the id `001` as a number."""
    if isinstance(schema, list):
        for item in schema:
            _loosen(item)
    elif isinstance(schema, dict):
        if schema.get("type") == "string" and not schema.keys() & {"enum", "const"}:
            schema["type"] = ["string", "number"]
        for key, item in schema.items():
            if key != "default":
                _loosen(item)
