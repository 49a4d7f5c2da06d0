"""A suite's rules, enforced around a production agent's tools."""
