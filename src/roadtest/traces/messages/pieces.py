"""Joins a reply that was logged in pieces: the chunks of a stream, or a line for each content block."""

from collections.abc import Iterable
from typing import Any

from roadtest.core.values import Json
from roadtest.traces.fields import first, mapping, name
from roadtest.traces.messages import langchain
from roadtest.traces.stops import NO_STOP_REASON, stop_reason


def joined(items: Iterable[Json]) -> list[tuple[int, Json]]:
    """Returns the items with each reply's pieces made one, and with their positions, counted from 1."""
    whole: list[tuple[int, Json]] = []
    chunks: list[dict[str, Any]] = []
    reply_at = 0
    for number, item in enumerate(items, 1):
        if (chunk := _as_chunk(item)) is not None:
            if chunks and not _continues(chunks, chunk):
                _close_stream(whole, chunks)
            if not chunks:
                whole.append((number, None))
            chunks.append(chunk)
            continue
        _close_stream(whole, chunks)
        if whole and _is_same_reply(whole[reply_at][1], item, adjacent=reply_at == len(whole) - 1):
            whole[reply_at] = (whole[reply_at][0], _with_blocks(whole[reply_at][1], item))
            continue
        if isinstance(item, dict) and item.get("role") == "assistant":
            reply_at = len(whole)
        whole.append((number, item))
    _close_stream(whole, chunks)
    return whole


def _is_same_reply(reply: Json, item: Json, *, adjacent: bool) -> bool:
    """Some servers never change their id. So across other messages, only an Anthropic message's blocks are joined."""
    if not (
        isinstance(reply, dict) and isinstance(item, dict) and reply.get("role") == item.get("role") == "assistant"
    ):
        return False
    if name(item.get("id")) is None or item["id"] != reply.get("id") or "parts" in item:
        return False
    blocks = _blocks(item)
    is_one_call = len(blocks) == 1 and mapping(blocks[0]).get("type") == "tool_use"
    same_input = _input_tokens(reply) == _input_tokens(item)
    return same_input and (adjacent or (is_one_call and str(item["id"]).startswith("msg_")))


def _input_tokens(message: dict[str, Any]) -> Json:
    return first(mapping(message.get("usage")), "input_tokens", "prompt_tokens")


def _blocks(message: dict[str, Any]) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else [content] if content else []


def _with_blocks(reply: dict[str, Any], piece: dict[str, Any]) -> dict[str, Any]:
    """Adds a piece's new blocks and calls to a reply. The piece's usage and stop reason are the later ones."""
    merged = reply | {key: value for key, value in piece.items() if value is not None and key != "timestamp"}
    known = _blocks(reply)
    merged["content"] = known + [block for block in _blocks(piece) if block not in known]
    if isinstance(calls := reply.get("tool_calls"), list) and isinstance(more := piece.get("tool_calls"), list):
        merged["tool_calls"] = calls + [call for call in more if call not in calls]
    return merged


def _as_chunk(item: Json) -> dict[str, Any] | None:
    """Reads a chunk of OpenAI's, Gemini's, Ollama's or LangChain's stream as a partial assistant message."""
    if not isinstance(item, dict):
        return None
    if isinstance(choices := item.get("choices"), list):
        choice = next((each for each in map(mapping, choices) if not each.get("index")), {})
        if not isinstance(choice.get("delta"), dict) and item.get("object") != "chat.completion.chunk":
            return None
        about = {key: item.get(key) for key in ("id", "model", "usage")}
        about["is_last"] = not choices and bool(about["usage"])
        return mapping(choice.get("delta")) | about | {"finish_reason": stop_reason(choice)}
    if isinstance(item.get("candidates"), list) and "role" not in item and "contents" not in item:
        candidate = mapping(next(iter(item["candidates"]), None))
        return {
            "id": first(item, "responseId", "response_id"),
            "model": first(item, "modelVersion", "model_version"),
            "usage": first(item, "usageMetadata", "usage_metadata"),
            "content": mapping(candidate.get("content")).get("parts"),
            "finish_reason": stop_reason(candidate),
            "may_be_whole": True,
        }
    if "done" in item and isinstance(item.get("message"), dict):
        about = {"model": item.get("model"), "usage": item if "eval_count" in item else None}
        return (
            mapping(item["message"])
            | about
            | {"finish_reason": stop_reason(item) or ("stop" if item["done"] else None)}
        )
    return langchain.as_chunk(item)


def _continues(chunks: list[dict[str, Any]], chunk: dict[str, Any]) -> bool:
    """Whether a chunk belongs to the stream so far. Only a chunk without content may follow the stop reason."""
    last = chunks[-1]
    if last.get("id") and chunk.get("id") and last["id"] != chunk["id"]:
        return False
    ended = any(each.get("finish_reason") for each in chunks[-3:])
    return not (ended and (chunk.get("content") or chunk.get("tool_calls")))


def _close_stream(whole: list[tuple[int, Json]], chunks: list[dict[str, Any]]) -> None:
    """Puts the message that the chunks make up in the last place of `whole`, and empties them."""
    if not chunks:
        return
    message: dict[str, Any] = {}
    for key in ("id", "model", "usage", "finish_reason"):
        message[key] = next((each[key] for each in reversed(chunks) if each.get(key)), None)
    # Gemini's and LangChain's whole replies look like chunks, and a logger may leave out their stop reason.
    is_whole = chunks[-1].get("is_last") or (len(chunks) == 1 and chunks[0].get("may_be_whole"))
    if not message["finish_reason"] and not is_whole:
        message["finish_reason"] = NO_STOP_REASON
    calls: list[Any] = []
    for chunk in chunks:
        listed = chunk.get("tool_calls") or []
        calls += listed if isinstance(listed, list) else [listed]
        calls += [{"index": "only", "function": chunk["function_call"]}] if chunk.get("function_call") else []
    parts = [part for chunk in chunks for part in _blocks(chunk) or [chunk.get("refusal") or ""]]
    message |= {"role": "assistant", "content": _joined_text(parts), "tool_calls": _joined_calls(calls)}
    whole[-1] = (whole[-1][0], message)
    chunks.clear()


def _joined_text(parts: list[Any]) -> list[Any]:
    joined_parts: list[Any] = []
    for part in parts:
        is_text = isinstance(part, dict) and part.get("type") in (None, "text") and not part.get("thought")
        text = part.get("text") if is_text else part
        if not isinstance(text, str):
            joined_parts.append(part)
        elif joined_parts and isinstance(joined_parts[-1], str):
            joined_parts[-1] += text
        else:
            joined_parts.append(text)
    return joined_parts


def _joined_calls(pieces: list[Any]) -> list[Any]:
    """Joins the pieces of each call. They share an index, and only the first has the call's id and name."""
    calls: list[Any] = []
    latest: dict[str, dict[str, Any]] = {}
    for piece in pieces:
        fields = mapping(mapping(piece).get("function")) or mapping(piece)
        text = first(fields, "arguments", "args")
        if not fields or not isinstance(text, str | None):  # a whole call
            calls.append(piece)
            continue
        id, index = name(mapping(piece).get("id")), str(mapping(piece).get("index"))
        call = latest.get(index)
        if call is None or (id != call["id"] if id else fields.get("name") and call["name"]):
            call = latest[index] = {"id": id, "name": None, "arguments": ""}
            calls.append(call)
        call["name"] = call["name"] or fields.get("name")
        call["arguments"] += text or ""
    return calls
