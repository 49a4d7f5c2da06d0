"""The log that `--verbose` shows. Modules write to it with `logging.getLogger(__name__).debug(...)`."""

import logging

from roadtest.core.escape import one_line


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_line(super().formatMessage(record))


def log_to_stderr() -> None:
    """Prints roadtest's log on standard error. Other libraries' logs, which may hold secrets, stay as they are."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("roadtest")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.DEBUG)


def is_verbose() -> bool:
    return logging.getLogger("roadtest").level == logging.DEBUG
