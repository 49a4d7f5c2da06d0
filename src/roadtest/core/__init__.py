"""What every package shares: the records of traces, trials and runs, JSON values, errors and reading files."""

SUITE_FILE_NAMES = ("roadtest.yaml", "roadtest.yml", "roadtest.json")
"""Defined here so that the pytest plugin, which every pytest session loads, can use it and import nothing else."""
