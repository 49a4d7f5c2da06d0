"""Spans from any instrumentation, and the traces that they add up to.

`decode_otlp` gives spans, which can be stored with `core.jsonio`. `traces_from_spans` takes any number of them, in any
order and with repeats. A receiver that holds spans by trace id asks `links_of` for each trace's `keys` and whether it
`has_root`, and passes on together the spans of all traces that share a key.
"""

from roadtest.ingest.spans.assemble import trace_of
from roadtest.ingest.spans.links import Links, links_of, traces_from_spans
from roadtest.ingest.spans.otlp import decode_otlp
from roadtest.ingest.spans.span import Span, has_root

__all__ = ["Links", "Span", "decode_otlp", "has_root", "links_of", "trace_of", "traces_from_spans"]
