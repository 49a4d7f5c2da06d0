"""`roadtest serve`: the viewer, the receiver of traces and signals, and `/metrics`."""
