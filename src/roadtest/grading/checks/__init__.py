"""The built-in kinds of check, one class each. `CHECK_KINDS` maps the names that suites use to these classes."""
