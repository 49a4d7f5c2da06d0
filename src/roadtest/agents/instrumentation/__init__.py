"""Seeing the calls of an agent that keeps its own tools: through a decorator, or through its spans."""
