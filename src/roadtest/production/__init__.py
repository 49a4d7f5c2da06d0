"""Traces from production: importing and receiving them, triage, review by people, and the guard."""
