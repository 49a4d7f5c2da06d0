"""Starts `roadtest_watch` in a child process, then runs the `sitecustomize` that Python would have found instead.

The child finds this file through `PYTHONPATH`. It may be any Python, even Python 2.
"""

# ruff: noqa: PTH120

import os
import sys

if __name__ == "sitecustomize":
    if sys.version_info >= (3, 8) and "ROADTEST_WATCHED_FILES" in os.environ:
        watch = __import__("roadtest_watch")
        watch.watch_requests()
        watch.watch_files()
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
        sys.modules[__name__] = this
