"""The edits within function bodies: `no_diff` calls and `[MaxIters]`."""

from collections.abc import Collection, Iterator

from ..outline import Outline
from ..tokens import Edit


def without_no_diff(outline: Outline) -> Iterator[Edit]:
    """Slang refuses it on a call, unless the function around that has a derivative attribute."""
    for index, token in enumerate(outline.tokens):
        if token.text == "no_diff" and outline.no_diff_end(index):
            yield token.start, token.end, " " * len(token.text)


def no_diff_calls(outline: Outline, void_bodies: list[range]) -> Iterator[Edit]:
    words, tokens = outline.words, outline.tokens
    for index, token in enumerate(tokens):
        if token.text != "no_diff" or not (end := outline.no_diff_end(index)):
            continue
        last, before = tokens[end - 1].end, words[index - 1]
        returns = before == "return" and any(index in body for body in void_bodies)
        starts = before in (";", "{", "}", ")", "else", "do") or outline.is_label(index - 1)
        is_cast = before == ")" and not _ends_a_condition(outline, index - 1)
        if words[end] == ";" and (
            returns or (starts and not is_cast and not _in_for(outline, index))
        ):
            yield tokens[index - returns].start, token.end, "{ s2d_mute();"
            yield tokens[end].end, tokens[end].end, f" s2d_unmute(0, 0); {'return; ' * returns}}}"
        else:
            has_call = "(" in words[index:end] or "++" in words[index:end]
            yield token.start, token.end, "s2d_unmute(s2d_mute()," if has_call else "s2d_stop("
            yield last, last, ")"


def calls_within_no_diff(outline: Outline, functions: Collection[str]) -> Iterator[Edit]:
    """It does not apply to the calls that work out its arguments."""
    words, tokens = outline.words, outline.tokens
    for index, word in enumerate(words):
        if word != "no_diff" or words[index + 1] == "(" or not (end := outline.no_diff_end(index)):
            continue
        call = end - 1
        while (call := call - 1) > index:  # from the end, so that an outer call comes first
            if words[call] == ")" and (name := _called(outline, outline.opening(call))):
                start = outline.call_start(name)
                if words[name] in functions and not outline.is_no_diff(name):
                    start += words[start] == "no_diff"
                    yield tokens[start].start, tokens[start].start, "s2d_resume(s2d_pause(), "
                    yield tokens[call].end, tokens[call].end, ")"
                    call = start
                elif outline.is_no_diff(name):
                    call = start


def _called(outline: Outline, bracket: int) -> int:
    """The name that this `(` makes a call of, or 0."""
    before = range(bracket - 1, outline.span(bracket).start - 1, -1)
    before = before if outline.words[bracket - 1].endswith(">") else before[:1]
    return next((k for k in before if outline.call_bracket(k) == bracket), 0)


def _ends_a_condition(outline: Outline, closing: int) -> bool:
    return outline.words[outline.opening(closing) - 1] in ("if", "for", "while")


def _in_for(outline: Outline, index: int) -> bool:
    """Whether it starts the condition of a `for`."""
    opened = 0
    for word in outline.words[outline.span(index - 1).start : index]:
        opened += (word == "(") - (word == ")")
    return outline.words[index - 1] == ";" and opened > 0


def loop_bounds(outline: Outline) -> Iterator[Edit]:
    """Start the body of each loop that has `[MaxIters(n)]` with `s2d_bound(n)`."""
    words, tokens = outline.words, outline.tokens
    for index, word in enumerate(words):
        if word == "MaxIters" and words[index + 1] == "(":
            bound = outline.one_line(index + 1, outline.after(index + 1))
            while words[index] not in ("for", "while", "do", ";"):
                index = outline.after(index)
            body = index + 1 if words[index] == "do" else outline.after(index + 1)
            if words[index] != ";":
                start, end = tokens[body].start, tokens[_statement_end(outline, body) - 1].end
                yield start, start, f"{{ s2d_bound(int{bound}); "
                yield end, end, " }"


def _statement_end(outline: Outline, index: int) -> int:
    words, last = outline.words, len(outline.words) - 1
    word = words[index := min(index, last)]
    if word == "[":
        return _statement_end(outline, outline.after(index))
    if word in ("for", "while", "switch", "if"):
        end = _statement_end(outline, outline.after(index + 1))
        return _statement_end(outline, end + 1) if (word, words[end]) == ("if", "else") else end
    index = _statement_end(outline, index + 1) if word == "do" else index
    while word != "{" and words[index] != ";":
        index = outline.after(index)
    return min(outline.after(index), last)
