"""Stored runs as release decisions: their reports, baselines and gates, and grading them again."""
