"""Turn spans from any instrumentation into traces.

`otlp` decodes a request into `Span`s, and `links` groups them by conversation. `assemble` builds each conversation's
`Trace` from the calls that `calls` finds, using the attribute names in `conventions` and the messages that `content`
reads. `completeness` decides whether all the spans have arrived.
"""

from roadtest.traces.spans.assemble import trace_of
from roadtest.traces.spans.links import Links, links_of, traces_from_spans
from roadtest.traces.spans.otlp import decode_otlp
from roadtest.traces.spans.span import Span, has_root

__all__ = ["Links", "Span", "decode_otlp", "has_root", "links_of", "trace_of", "traces_from_spans"]
