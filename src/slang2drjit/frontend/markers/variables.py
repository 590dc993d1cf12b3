"""The edits for `no_diff` variables. What is assigned to one has no derivative, then or later."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ..declarations import declarators
from ..outline import Outline, declared_name
from ..tokens import Edit, apply_edits

_ALIAS = re.compile(r"\btypealias (\w+) = (no_diff )?|\btypedef (no_diff )?[^;]*?(\w+) ;")
_INTEGER = re.compile(r"u?int(?:\d+_t)?")
_VARIABLE = {"const": "", "let": "var"}


def with_aliases_marked(texts: Mapping[str, str]) -> dict[str, str]:
    """After `typealias Fixed = no_diff float`, `no_diff` moves to all that is a `Fixed`."""
    if not any("no_diff" in x and ("typedef" in x or "typealias" in x) for x in texts.values()):
        return dict(texts)
    outlines = {path: Outline(text) for path, text in texts.items()}
    found = [x for outline in outlines.values() for x in _ALIAS.findall(" ".join(outline.words))]
    counts = Counter(x[0] or x[3] for x in found)
    names = {name for x in found if (x[1] or x[2]) and counts[name := x[0] or x[3]] == 1}
    return {path: apply_edits(x.text, _alias_uses(x, names)) for path, x in outlines.items()}


def _alias_uses(outline: Outline, names: set[str]) -> Iterator[Edit]:
    words, tokens = outline.words, outline.tokens
    for index in (k for k, word in enumerate(words) if word in names):
        start = outline.place_start(index)
        is_after_name = words[start - 1] in (":", "->") and words[index + 1] in tuple(",)=;{")
        before = words[outline.span(index).start : index]
        if before[-1:] == ["typealias"] or ("typedef" in before and words[index + 1] == ";"):
            # Slang fails on a field that has it twice.
            mark = tokens[max(k for k in outline.span(index) if words[k] == "no_diff")]
            yield mark.start, mark.end, " " * len(mark.text)
        elif is_after_name or tokens[index + 1].kind == "name":
            yield tokens[start].start, tokens[start].start, "no_diff "


def no_diff_variables(outline: Outline, body: Iterable[int]) -> Iterator[Edit]:
    words = outline.words
    for index in body:
        if words[index] != "no_diff" or outline.no_diff_end(index):
            continue
        first = index
        while words[first - 1] not in (";", "{", "}", "(", ",") and not outline.is_label(first - 1):
            first -= 1
        if "no_diff" in words[first:index]:
            continue
        if words[first - 1] in ("(", ",") and words[first - 2] != "for":
            yield from _of_lambda(outline, first)
        else:
            yield from _of_declaration(outline, first)


def _of_declaration(outline: Outline, first: int) -> Iterator[Edit]:
    words, tokens, declared = outline.words, outline.tokens, outline.statement(first)
    spelled = [words[k] for k in declared]
    if {"typedef", "typealias"} & set(spelled):
        return
    for k in (k for k in declared if words[k] == "=" and words[k + 1] != "{"):
        end = tokens[outline.expression_end(k + 1) - 1].end
        yield from ((tokens[k].end, tokens[k].end, " s2d_stop("), (end, end, ")"))
    if fixed := [k for k in declared if words[k] in _VARIABLE]:
        if "{" not in spelled or "static" in spelled:
            return
        # Braces cannot be passed to a marker, and only a variable can be marked afterwards.
        yield from ((tokens[k].start, tokens[k].end, _VARIABLE[words[k]]) for k in fixed)
    marks = [f"s2d_constant({declared_name(item)})" for item in declarators(spelled)]
    last = outline.span(declared[-1]).stop
    end = tokens[last].end
    if words[first - 1] != "(":
        yield end, end, "".join(f" {mark};" for mark in marks)
    elif not any(map(_INTEGER.fullmatch, spelled)):  # a marker would keep Slang from unrolling
        yield end, end, " && ".join(marks) + " && " * (words[last + 1] != ";")


def _of_lambda(outline: Outline, first: int) -> Iterator[Edit]:
    """`first` starts a parameter. The first that has `no_diff` speaks for the others."""
    words, tokens, closing = outline.words, outline.tokens, first
    while words[closing] not in (")", ";"):
        closing = outline.after(closing)
    body = closing + (2 if words[closing + 1 : closing + 2] == ["=>"] else 3)
    is_lambda = "".join(words[closing + 1 : body]) == "=>"
    if not is_lambda or "no_diff" in words[outline.opening(closing) : first]:
        return
    stopped = (item for item in outline.items(first, closing) if "no_diff" in item)
    marks = "".join(f" s2d_constant({declared_name(item)});" for item in stopped)
    if words[body] == "{":
        yield tokens[body].end, tokens[body].end, marks
    else:
        start, end = tokens[body - 1].end, tokens[outline.expression_end(body) - 1].end
        yield from ((start, start, f" {{{marks} return "), (end, end, "; }"))
