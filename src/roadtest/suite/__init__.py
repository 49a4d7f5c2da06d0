"""From suite and task files to validated tasks, with the file and line of every mistake."""

from roadtest.suite.dump import dump_tasks
from roadtest.suite.loading import Suite, expand_env, load_suite
from roadtest.suite.schema import json_schema

__all__ = ["Suite", "dump_tasks", "expand_env", "json_schema", "load_suite"]
