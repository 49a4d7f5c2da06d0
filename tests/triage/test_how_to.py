"""The how-to's commands, in its order, with a real OpenTelemetry exporter feeding `roadtest serve`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

from tests.support.docs import ROOT, _patch, _run, blocks
from tests.support.internals import triage
from tests.support.project import wait_until
from tests.support.server import serving_command


def test_receive_triage_promote_fail_fix_pass(project):
    shutil.copytree(ROOT / "examples/production_loop", project.folder, dirs_exist_ok=True)
    seen, trial = "", "TRIAL"
    with ExitStack() as stack:
        for language, block in blocks("docs/how-to/production.md"):
            if language == "diff":
                _patch(project.folder, block)
            elif language != "sh":
                seen += "".join(file.read_text(encoding="utf-8") for file in project.folder.rglob("*.yaml"))
                assert re.search(".*".join(map(re.escape, block.replace("TRIAL", trial).split("..."))), seen, re.S), (
                    seen
                )
            for line in block.splitlines() if language == "sh" else ():
                words = shlex.split(line)
                if words[1] == "serve":
                    url = stack.enter_context(serving_command(project, *words[2:], "--settle", 0.5)).url
                elif words[0] == "python":
                    env = {**os.environ, "OTEL_EXPORTER_OTLP_ENDPOINT": url, "NO_PROXY": "127.0.0.1"}
                    subprocess.run([sys.executable, *words[1:]], cwd=project.folder, env=env, check=True)
                    wait_until(lambda: not triage("live", store=project.store).unchecked)
                else:
                    seen = _run(project, line.replace("TRIAL", trial))
                    trial = found[1] if (found := re.search(r"promote live (\S+)", seen)) else trial
    assert list(project.verdicts().values()) == ["pass", "pass"]
    stored = b"".join(file.read_bytes() for file in project.folder.glob("store.db*"))
    assert not re.search(b"wu@example|138 0013 8000", stored)
