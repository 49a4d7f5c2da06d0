"""Finds untranslated sentences in the source, also where no other test reaches them."""

import ast
import re
from pathlib import Path

import roadtest

SOURCE = Path(roadtest.__file__).parent
CHINESE = re.compile("[\u3000-\u9fff\uff00-\uffef]")
ENGLISH = re.compile(r"\b[a-z]{2,} [a-z]{2,}\b")
IN_TRIALS = {"InfraError", "AgentError", "ModelError", "ModelFailed", "UserFailed", "UnreadableAnswer", "Unevaluable"}
"""The exceptions whose messages a trial keeps."""
ON_PAGES = {
    "ui/server/viewer/": {"InputError", "NotFound", "BadParameter"},
    "traces/formats/": {"ValueError", "BadSpan"},
    "traces/spans/": {"ValueError", "BadSpan"},
}
"""By folder, the exceptions whose messages a page or a report shows."""


def calls():
    for file in sorted(SOURCE.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                yield f"{file.relative_to(SOURCE).as_posix()}:{node.lineno}", node.func.id, node.args


CALLS = list(calls())


def wording(node):
    """The fixed words of a string or an f-string, without code and commands. Empty for any other expression."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    text = "".join(str(part.value) if isinstance(part, ast.Constant) else "…" for part in parts)
    return re.sub(r"`[^`]*`|roadtest [a-z]+", "…", text)


def test_the_chinese_of_a_text_is_chinese():
    texts = [(place, args[1]) for place, name, args in CALLS if name == "Text" and len(args) == 2]
    assert len(texts) > 500
    assert [place for place, zh in texts if ENGLISH.search(wording(zh))] == []
    assert [place for place, zh in texts if CHINESE.search(wording(zh)) and ".en}" in ast.unparse(zh)] == []


def test_messages_that_readers_see_are_in_both_languages():
    def is_shown(place, name):
        here = [names for folder, names in ON_PAGES.items() if place.startswith(folder)]
        return name == "verbatim" or any(name in names for names in (IN_TRIALS, *here))

    shown = [(place, args) for place, name, args in CALLS if is_shown(place, name)]
    assert [place for place, args in shown if any(ENGLISH.search(wording(arg)) for arg in args)] == []


def test_templates_have_no_words_of_their_own():
    found = []
    for file in SOURCE.rglob("*.html"):
        text = re.sub(
            r"(?s){% block (section|policy|script|style) %}.*?{% endblock %}", "", file.read_text(encoding="utf-8")
        )
        text = re.sub(r"(?s){#.*?#}|{{.*?}}|{%.*?%}", "", text)
        text = re.sub(r"(?s)<(script|style|pre)\b.*?</\1>", "", text)
        labels = re.findall(r'\b(?:title|aria-label|placeholder|alt|data-label)="([^"]*)"', text)
        words = re.findall("[A-Za-z]{2,}", " ".join([*labels, re.sub(r"(?s)<.*?>|&\w+;", " ", text)]))
        found += [(file.name, word) for word in words if word not in ("roadtest", "English", "HTTP", "Enter", "pass")]
    assert not found, found


def test_no_translation_lacks_the_f_of_its_f_string():
    pairs = [(place, args) for place, name, args in CALLS if name == "Text" and len(args) == 2]
    beside_f_string = [(place, zh) for place, (en, zh) in pairs if isinstance(en, ast.JoinedStr)]
    assert beside_f_string
    assert [place for place, zh in beside_f_string if isinstance(zh, ast.Constant) and "{" in zh.value] == []
