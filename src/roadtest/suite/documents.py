"""Reads YAML or JSON, whichever the text is."""

from pathlib import Path

from roadtest.core.files import display_path, file_error, read_text
from roadtest.suite.json_reader import NotJson, has_comments, looks_like_json, read_json
from roadtest.suite.places import Document, Log

JSON_SUFFIXES = (".json", ".jsonc", ".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")


def read_documents(path: Path, log: Log) -> list[Document]:
    """Raises InputError if the file cannot be read at all. Lesser mistakes go to the log."""
    return parse(read_text(path, log.warn), display_path(path), log, only_json=path.suffix.lower() in JSON_SUFFIXES)


def parse(text: str, file: str, log: Log, *, only_json: bool = False) -> list[Document]:
    if only_json or looks_like_json(text):
        try:
            return read_json(text, file, log)
        except NotJson as error:
            # YAML would accept much broken JSON, and read it wrongly: `[1 2]` as one text, a comment as a key.
            if only_json or has_comments(text):
                raise file_error(f"not valid JSON: {error.cause}", file, error.line) from None
    from roadtest.suite.yaml_reader import read_yaml

    return read_yaml(text, file, log)
