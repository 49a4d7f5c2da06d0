"""Reads a YAML or JSON file into values that know their lines."""

import json
import math
import re
from pathlib import Path
from typing import Any

from roadtest.core.files import display_path, file_error, read_text
from roadtest.core.jsonio import blank_comments, has_comments
from roadtest.core.values import MAX_DEPTH, read_float
from roadtest.suite.places import TOO_DEEP, Document, Node, Place, ProblemLog, duplicate_key

JSON_SUFFIXES = (".json", ".jsonc", ".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")

_LOOKS_LIKE_JSON = re.compile(r'\s*+(?:/[/*]|[\[{][\[{\s]*+(?:["\]}]|/[/*]))')
_VALUE_START = re.compile(r"[^\s,]")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|(?P<number>[-\dNI][-+.\w]*)|\w+')
_DECODER = json.JSONDecoder(parse_float=read_float, strict=False)


def read_documents(path: Path, log: ProblemLog) -> list[Document]:
    """Read a file's top-level values. Raises InputError if it cannot be parsed; other mistakes go to `log`."""
    return parse(read_text(path, log.warn), display_path(path), log, only_json=path.suffix.lower() in JSON_SUFFIXES)


def parse(text: str, file: str, log: ProblemLog, *, only_json: bool = False) -> list[Document]:
    """Parse text as JSON if it looks like JSON, and otherwise as YAML. `file` names it in messages."""
    if only_json or _LOOKS_LIKE_JSON.match(text):
        try:
            return _parse_json(blank_comments(text), file, log)
        except json.JSONDecodeError as error:
            # YAML would accept much broken JSON and misread it: `[1 2]` as one text, or a comment as a key.
            if only_json or has_comments(text):
                raise file_error(f"not valid JSON: {_describe(error)}", file, error.lineno) from None
    from roadtest.suite.yaml_reader import parse_yaml

    return parse_yaml(text, file, log)


def _parse_json(text: str, file: str, log: ProblemLog) -> list[Document]:
    """Parse one JSON value, or several in a row as in JSON Lines. Raises JSONDecodeError for bad syntax."""
    documents = []
    line, counted, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError:
            raise
        except (RecursionError, ValueError):  # too deep, or a number that is too long: `_locate` raises with the line
            value, end = None, len(text)
        documents.append(Document(value, Place(file, _locate(text[start:end], line, file, log), log)))
    return documents


def _locate(text: str, line: int, file: str, log: ProblemLog) -> Node:
    """Find the line of each value in valid JSON text that starts on `line`.

    Also reports what the `json` module lets through: duplicate keys, deep nesting, NaN and infinite numbers.
    """
    root: dict[Any, Node] = {}
    containers = [("[", root)]  # the opening bracket and the children of each list or object around the token
    key: tuple[str, int] | None = None  # the key, with its line, that is waiting for its value
    counted = 0
    for token in _TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        bracket, siblings = containers[-1]
        if token[0] in ("]", "}"):
            containers.pop()
        elif bracket == "{" and key is None:
            key = (_DECODER.decode(token[0]), line)
            if key[0] in siblings:
                log.add(duplicate_key(key[0], siblings[key[0]].line, file, line))
        else:
            if token["number"] and not math.isfinite(float(token[0])):
                raise file_error(f"{token[0][:40]} is not a number that JSON can hold", file, line)
            name, first_line = key or (len(siblings), line)
            children: dict[Any, Node] = {}
            siblings[name], key = Node(first_line, children, token["number"]), None
            if token[0] in ("[", "{"):
                if len(containers) > MAX_DEPTH:
                    raise file_error(TOO_DEEP, file, line)
                containers.append((token[0], children))
    return root[0]


def _describe(error: json.JSONDecodeError) -> str:
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    return f"{cause[0].lower()}{cause[1:]} " + (f"at {found!r}" if found else "at the end of the text")
