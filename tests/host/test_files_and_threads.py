import asyncio
import contextvars
import os
import subprocess
import sys

import pytest

from tests.support.internals import atomic_write, run_coroutine


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "report"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("has_links", [True, False])
def test_without_overwrite_the_first_writer_wins(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError("no hard links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    path = tmp_path / "key"
    with atomic_write(path, overwrite=False) as slow:
        slow.write_text("second")
        with atomic_write(path, overwrite=False, mode=0o600) as quick:
            quick.write_text("first")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["first"]
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600


def test_a_coroutine_sees_the_callers_context_inside_and_outside_a_loop():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")

    async def read():
        return variable.get()

    async def in_a_loop():
        return run_coroutine(read(), asyncio.get_running_loop())

    assert (run_coroutine(read()), asyncio.run(in_a_loop())) == ("mine", "mine")


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_a_coroutines_exception_reaches_the_caller(error):
    async def fail():
        raise error

    with pytest.raises(error):
        run_coroutine(fail())


def test_a_hung_thread_does_not_block_exit():
    program = """
import asyncio, contextlib, threading
from roadtest.core.threads import in_thread, run_coroutine
with contextlib.suppress(TimeoutError):
    run_coroutine(asyncio.wait_for(in_thread(threading.Event().wait), 0.01))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
