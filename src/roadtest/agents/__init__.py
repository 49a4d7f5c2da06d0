"""Runs agents of every kind, plays their users and records their calls. Start with `conversation` and `context`."""
