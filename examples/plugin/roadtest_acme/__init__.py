"""An example roadtest plugin. Its entry points are in pyproject.toml."""
