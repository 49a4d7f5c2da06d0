"""Removes what differs between two runs of the same command: run ids, times, pseudonyms and column padding."""

import json
import re
from xml.etree import ElementTree

TIME_KEY = re.compile(r"start|end|seconds\w*|latency.*|\w+_at")
REPLACEMENTS = [
    (r"\d{8}-\d{6}-[0-9a-f]{6}", "<run>"),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d\.\d+\+00:00|(:\d\d)? UTC)", "<date>"),
    (r'(?<="revision":)\d+', "0"),  # counts writes to the store, which are batched by time
    (r'"(salt|journals|GOLDEN_MODEL_URL)":"[^"]*"', r'"\1":"<random>"'),
    (r"anon\.\w+@", "<pseudonym>@"),
    (r"(?<=_first-)[0-9a-f]{6}", "<hash>"),
    (r"(?<=/#)[0-9a-f]{6}", "<hash>"),
    (r"(?<=\S) {2,}", "  "),
    (r"─{4,}", "────"),
    (r"(?m) +$", ""),
]
TEXT_REPLACEMENTS = [
    (r"(?m)^(\| )?(Latency|耗时)(  | \|).*$", r"\2 <comparison>"),
    (r"(?m)^ {5,}", "     "),
    (r'(?<=,)\d+\.\d+(e-\d+)?(?=,")|(?<=time=")[\d.]+|(?<=timestamp=")[^"]+', "<time>"),
]
DURATION = (r"\b\d[\d.]* (ms|s|秒)\b(?<! 30 s)(?<! 90 s)", "<time>")  # 30 s and 90 s are the suite's own faults


def normalise(text, suffix):
    if suffix == ".xml":
        tree = ElementTree.fromstring(text)
        ElementTree.indent(tree)
        text = ElementTree.tostring(tree, encoding="unicode") + "\n"
    for pattern, replacement in REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    if suffix in (".json", ".jsonl"):
        documents = text.splitlines() if suffix == ".jsonl" else [text]
        text = "".join(_format(_without_times(json.loads(each))) + "\n" for each in documents)
    else:
        for pattern, replacement in TEXT_REPLACEMENTS:
            text = re.sub(pattern, replacement, text)
    return re.sub(*DURATION, text)


def _without_times(value, is_time=False):
    if isinstance(value, dict):
        if value.get("measure") == "latency":
            return "<latency comparison>"
        return {key: _without_times(each, is_time or TIME_KEY.fullmatch(key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_times(each, is_time) for each in value]
    if isinstance(value, float):
        return "<time>" if is_time else round(value, 9)
    return value


def _format(value, indent=""):
    """JSON with each short value on one line, so that a diff is easy to read."""
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= 160 or not isinstance(value, dict | list):
        return line
    inner = indent + " "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _format(each, inner) for each in value) + f"\n{indent}]"
    fields = (f"{inner}{json.dumps(key, ensure_ascii=False)}: {_format(each, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(fields) + f"\n{indent}}}"
