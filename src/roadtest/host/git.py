"""Finding the git commit that a suite is run at."""

import subprocess
from pathlib import Path


def commit_of(folder: Path) -> str | None:
    """The checked-out commit, with `-dirty` if tracked files differ from it. None outside a repository."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
