"""Find each `fwd_diff` and `bwd_diff`, and point it at a shell in place of its target."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..declarations import identifier
from ..outline import Outline
from ..tokens import Edit
from . import shells

OPERATORS = ("fwd_diff", "bwd_diff", "__fwd_diff", "__bwd_diff")
_SEPARATORS = (".", "::")


class Use(NamedTuple):
    name: str
    tokens: range  # of that name
    start: int  # of the whole target, as in `a.b.name<T>`
    inner: str  # the operators within the outermost, innermost first: "f" or "b" for each
    dropped: list[int]  # the tokens of those
    arguments: int  # the token after the outermost operator
    rule: int  # its number, if the operator declares one in a `__func_extension`


def uses(outline: Outline) -> Iterator[Use]:
    words, seen = outline.words, set()
    for index, word in enumerate(words):
        declares = word in (*OPERATORS, "__apply") and _follows_extension(outline, index)
        if (word not in OPERATORS and not declares) or index in seen:
            continue
        inner, dropped = "", list[int]()
        if words[index - 1] in _SEPARATORS:  # as in `f.fwd_diff`
            start, end, after = outline.place_start(index), index - 1, index + 1
        else:
            after = outline.after(index + 1)
            start, end = index + 2, after - 1
        while words[start] in (*OPERATORS, "("):
            bracket = start + (words[start] != "(")
            if outline.after(bracket) != end:
                break
            inner = words[start].strip("_(")[:1] + inner
            dropped += *range(start, bracket + 1), end - 1
            start, end = bracket + 1, end - 1
        seen.update(dropped)
        if tokens := _last_name(outline, start, end):
            rule = (shells.FORWARD_RULE if "fwd" in word else shells.BACKWARD_RULE) * declares
            name = "".join(words[k] for k in tokens)
            yield Use(name, tokens, start, inner, dropped, after, rule)


def receiver(outline: Outline, use: Use, types: Collection[str]) -> str:
    """The object whose method is the target, if it is written as one."""
    last = use.tokens[0] - 1
    if last < use.start or outline.words[last] != ".":
        return ""
    name = _last_name(outline, use.start, last)
    is_type = outline.words[last - 1] not in (")", "]") and name and outline.words[name[0]] in types
    return "" if is_type else outline.one_line(use.start, last).strip()


def edits(outline: Outline, use: Use, object_: str) -> Iterator[Edit]:
    """Slang crashes on the derivative of an object's method, so that object becomes an argument."""
    tokens, chain = outline.tokens, shells.BOUND * bool(object_) + use.inner
    name = identifier(use.name) + (shells.SHELL + chain) * bool(chain)
    name += shells.STUB if use.rule else shells.SHELL
    yield tokens[use.tokens[0]].start, tokens[use.tokens[-1]].end, name
    yield from ((tokens[k].start, tokens[k].end, "") for k in use.dropped)
    if object_ and outline.words[use.arguments] == "(":
        has_more = outline.words[use.arguments + 1] != ")"
        yield tokens[use.arguments].end, tokens[use.arguments].end, object_ + ", " * has_more


def _follows_extension(outline: Outline, index: int) -> bool:
    before = outline.words[outline.span(index).start : index][::-1]
    return "__func_extension" in before and "{" not in before[: before.index("__func_extension")]


def _last_name(outline: Outline, start: int, end: int) -> range:
    """Of a path such as `a.b<c>::d<e>`."""
    found = range(0)
    while start < end:
        if outline.words[start] == "operator":
            return range(start, end)
        if outline.tokens[start].kind == "name":
            found = range(start, start + 1)
        past = outline.words[start] == "<" and outline.after_angles(start)
        start = past or outline.after(start)
    return found
