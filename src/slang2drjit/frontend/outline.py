"""The tokens of a source file, and how to find the ends of its expressions and statements."""

import bisect
import re
from collections.abc import Iterator

from .tokens import Token, line_of, match_brackets, tokenize

_CONTAINERS = {"Array", "Optional", "Tuple"}
_OF_INTEGERS = re.compile(r"(?:vector|matrix) < (?:u?int(?:\d+_t)?|bool)$")
_HEADS = ("if", "for", "while")


class Outline:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [token for token in tokenize(text) if token.kind != "directive"]
        self.tokens.append(Token("symbol", ";", len(text)))
        self.words = [token.text for token in self.tokens]
        self.partners = match_brackets(self.tokens)
        self._openers = {closer: opener for opener, closer in self.partners.items()}
        self._ends = [-1, *(index for index, word in enumerate(self.words) if word == ";")]

    def after(self, index: int) -> int:
        """The next token, past all that a bracket at `index` encloses."""
        return self.partners.get(index, index) + 1

    def after_angles(self, index: int) -> int | None:
        """Past the `<...>` at `index`, unless that is a comparison."""
        depth = 0
        while self.words[index] not in (";", "{", "}", ")", "]", "&&", "||"):
            depth += {"<": 1, ">": -1}.get(self.words[index], 0)
            index = self.after(index)
            if depth == 0:
                return index
        return None

    def _after_generics(self, index: int) -> int | None:
        """Past a `<...>` in an expression that a call or a member follows."""
        past = self.words[index] == "<" and self.after_angles(index)
        return past if past and self.words[past] in ("(", ".", "::") else None

    def call_bracket(self, index: int) -> int | None:
        """The `(` that makes the name at `index` a call, perhaps after generic arguments."""
        bracket = self.after_angles(index + 1) if self.words[index + 1] == "<" else index + 1
        return bracket if bracket and self.words[bracket] == "(" else None

    def opening(self, index: int) -> int:
        """The partner of the closing bracket at `index`."""
        return self._openers.get(index, index)

    def opener(self, index: int) -> int:
        """The `[` of a `]` at `index`, or else `index`."""
        return self._openers.get(index, index) if self.words[index] == "]" else index

    def place_start(self, index: int) -> int:
        """The first name of the place that the name at `index` is a member of."""
        while self.words[index - 1] in (".", "::"):
            index -= 2
            while self.opener(index) != index:
                index = self.opener(index) - 1
        return index

    def expression_end(self, index: int) -> int:
        while self.words[index] not in (";", ",", ")", "]", "}"):
            index = self._after_generics(index) or self.after(index)
        return index

    def arguments(self, bracket: int, first: int = 0) -> list[tuple[int, int]]:
        """The start and end of each expression in the list at `bracket`, from token `first` on."""
        found, start = [], first or bracket + 1
        while start < self.after(bracket) - 1:
            found.append((start, self.expression_end(start)))
            start = found[-1][1] + 1
        return found

    def no_diff_end(self, start: int) -> int | None:
        """Past the expression that the `no_diff` at `start` applies to; None in a declaration."""
        *_, end = self._chain(start + 1)
        is_expression = self.words[end - 1] in (")", "]") and self.tokens[end].kind != "name"
        return end if is_expression else None

    def _chain(self, index: int) -> Iterator[int]:
        """Past a name or bracket, and then past each member, subscript or call that follows."""
        last = len(self.words) - 1
        past: int | None = self.after(index)
        while past:
            yield (index := min(past, last))
            if self.words[index] in ("(", "["):
                past = self.after(index)
            else:
                past = (
                    index + 2 if self.words[index] in (".", "::") else self._after_generics(index)
                )

    def call_start(self, call: int) -> int:
        """The first token of the call of the name at `call`, with its receiver and `no_diff`."""
        words = self.words
        earlier = range(self.span(call).start, call) if words[call - 1] in (".", "::") else ()
        operands = (
            index
            for index in earlier
            if (self.tokens[index].kind == "name" or words[index] == "(")
            and words[index] not in (*_HEADS, "return", "else", "do", "no_diff")
            and words[index - 1] not in _HEADS
        )
        start = next((index for index in operands if call + 1 in self._chain(index)), call)
        return start - (words[start - 1] == "no_diff")

    def span(self, index: int) -> range:
        """The tokens between the `;` before `index` and the next."""
        at = bisect.bisect_left(self._ends, index)
        return range(self._ends[at - 1] + 1, self._ends[at])

    def is_label(self, index: int) -> bool:
        """Whether the token is the `:` of a `case` or `default`."""
        before = self.words[self.span(index).start : index] if self.words[index] == ":" else []
        marks = (word for word in reversed(before) if word in ("case", "default", "?", ":"))
        return next(marks, "") in ("case", "default")

    def is_no_diff(self, call: int) -> bool:
        """Whether a `no_diff` is on the call of the name at `call` itself, not on one around it."""
        start, end = self.place_start(call), self.after(self.call_bracket(call) or call)
        while self.words[start - 1] == "(" and self.after(start - 1) == end + 1:
            if self.tokens[start - 2].kind == "name" and self.words[start - 2] != "no_diff":
                return False
            start, end = start - 1, end + 1
        marks = (i for i in self.span(call) if self.words[i] == "no_diff" and i < call)
        return any(i + 1 == start or self.no_diff_end(i) == end for i in marks)

    def statement(self, index: int) -> list[int]:
        """The outermost tokens from `index` to the end of a statement, or to its block."""
        found = []
        while self.words[index] not in (";", "}", ")") and (
            self.words[index] != "{" or self.words[index - 1] == "="
        ):
            found.append(index)
            index = (self.words[index] == "<" and self.after_angles(index)) or self.after(index)
        return found

    def spelling(self, index: int) -> str:
        """A word of a declaration. A container goes by the type that it holds."""
        words = self.words
        while words[index + 1 : index + 2] == ["<"] and (
            words[index] in _CONTAINERS or _OF_INTEGERS.match(" ".join(words[index : index + 3]))
        ):
            index += 2
        return words[index]

    def items(self, start: int, end: int) -> list[list[str]]:
        """The outermost words of each declaration in a list, up to its default value."""
        found: list[list[str]] = [[]]
        while start < end:
            word = self.spelling(start)
            found += [[]] if word == "," else []
            found[-1] += [word] if word != "," and "=" not in found[-1] else []
            start = (word == "<" and self.after_angles(start)) or self.after(start)
        return [[word for word in item if word != "="] for item in found if item]

    def one_line(self, start: int, end: int, renamed: dict[int, str] | None = None) -> str:
        """The code of some tokens, with no comment or line break."""
        pieces: list[str] = []
        for i in range(start, end):
            apart = self.tokens[i].end < self.tokens[i + 1].start
            pieces += (renamed or {}).get(i, self.words[i]), " " * apart
        return "".join(pieces)

    def line(self, index: int) -> int:
        return line_of(self.text, self.tokens[index].start)


def declared_name(item: list[str]) -> str:
    """The name in `inout float x[3]`, `x : float` or `let N : int`."""
    before = item[: item.index(":")] if ":" in item else item
    return next((word for word in reversed(before) if re.match(r"[^\W\d]", word)), "")
