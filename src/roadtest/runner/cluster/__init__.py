"""Runs trials on a Dask cluster. Each Dask worker keeps a local pool, so agents are supervised as on one machine."""
