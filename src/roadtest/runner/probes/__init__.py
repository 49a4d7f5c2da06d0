"""The probes: generated runs that test the tasks, the tools, and the agent under faults and load."""
