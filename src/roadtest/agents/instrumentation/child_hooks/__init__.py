"""Scripts that an agent's child processes load as they start, so that they report what the worker cannot see."""
