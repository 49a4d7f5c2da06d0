"""The steps of live intake, which `api.receiving` runs: store spans, grade conversations, update counters."""
