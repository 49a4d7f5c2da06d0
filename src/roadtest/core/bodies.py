"""Reads and decompresses HTTP request bodies, with a limit on their size."""

import zlib
from collections.abc import AsyncIterable

ENCODINGS = ("", "identity", "none", "gzip", "x-gzip", "deflate")
_MAX_STREAMS = 1000


class TooLarge(ValueError):
    """The body is over the limit, before or after decompression."""


async def read_limited(chunks: AsyncIterable[bytes], encoding: str, max_bytes: int) -> bytes:
    """Reads a body and decompresses it. Raises `TooLarge` beyond `max_bytes`, and ValueError if it is damaged."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > max_bytes:
            raise TooLarge(f"a request may hold {max_bytes:,} bytes")
    return decompress(bytes(body), encoding, max_bytes)


def decompress(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Decompresses a body. Raises `TooLarge` as soon as it exceeds `max_bytes`, and ValueError if it is damaged."""
    if encoding.lower() in ENCODINGS[:3]:
        return body
    data = bytearray()
    for _ in range(_MAX_STREAMS):  # gzip streams may be joined end to end
        if not body:
            return bytes(data)
        unzip = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or deflate
        try:
            data += unzip.decompress(body, max_bytes + 1 - len(data))
        except zlib.error:
            break
        if len(data) > max_bytes:
            raise TooLarge(f"a request may hold {max_bytes:,} bytes after decompression")
        if not unzip.eof:
            break
        body = unzip.unused_data
    raise ValueError(f"the body is not {encoding}, or was cut short")
