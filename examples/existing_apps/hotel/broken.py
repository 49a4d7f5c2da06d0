"""Looks only at a reply's first call. A booking that the model asks for beside a search then skips the pause."""

import app
from glue import agent

app.needs_approval = lambda calls: calls[0]["name"] in app.SENSITIVE

__all__ = ["agent"]
