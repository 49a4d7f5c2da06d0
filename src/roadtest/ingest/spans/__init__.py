"""Turn spans from any instrumentation into traces.

`otlp` decodes a request into `Span`s, and `links` groups them by conversation. `assemble` builds each conversation's
`Trace` from the calls that `calls` finds, using the attribute names in `conventions` and the messages that `content`
reads. `completeness` decides whether all the spans have arrived.
"""

from roadtest.ingest.spans.assemble import trace_of
from roadtest.ingest.spans.links import Links, links_of, traces_from_spans
from roadtest.ingest.spans.otlp import decode_otlp
from roadtest.ingest.spans.span import Span, has_root

__all__ = ["Links", "Span", "decode_otlp", "has_root", "links_of", "trace_of", "traces_from_spans"]
