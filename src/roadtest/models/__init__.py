"""Clients for model providers, with retries, rate limits and prices."""
