"""Groups bad traces into clusters, samples the rest, and turns a trace into a task. Start at `commands`."""
