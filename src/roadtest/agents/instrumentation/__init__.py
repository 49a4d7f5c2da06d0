"""Seeing the calls that a Python agent makes by itself: to marked functions, in spans, and from background work."""
