"""Agents in other processes, and the HTTP endpoint through which they call their trial's tools and send spans."""
