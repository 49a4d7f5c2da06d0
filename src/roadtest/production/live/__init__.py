"""Receives spans from production: stores them, grades conversations and updates counters. Start at `receiver`."""
