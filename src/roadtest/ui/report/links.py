"""The addresses of the viewer's pages."""

from urllib.parse import quote


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def trial_path(run_id: str, trial_id: str) -> str:
    return f"{run_path(run_id)}/trials/{quote(trial_id, safe='', errors='surrogatepass')}"
