"""A tokenizer for Slang, and for the CUDA C++ that Slang generates."""

import bisect
import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<space>      \s+ | //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
      | (?P<directive>  \#(?: "(?:\\.|[^"\\\n])*"? | //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z)
                            | \\\n | [^\n] )* )
      | (?P<string>     R"(?P<fence>[^\s()\\"]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
                        | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'? )
      | (?P<name>       [^\W\d]\w* )
      | (?P<number>     \.?\d(?:[eEpP][+-]|[\w.])* )
      | (?P<symbol>     -> | :: | && | \|\| | \+\+ | -- | <<=? | [-+*/%&|^!=<>]= | . )""",
    re.VERBOSE | re.DOTALL,
)
_CLOSER = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    """`>>` comes as two tokens, since it may close two argument lists."""

    kind: str  # directive, string, name, number or symbol
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(text: str) -> list[Token]:
    """Every token but white space and comments. Any text can be tokenized."""
    return [
        Token(str(match.lastgroup), match.group(), match.start())
        for match in _TOKEN.finditer(text)
        if match.lastgroup != "space"
    ]


def line_of(text: str, offset: int) -> int:
    return bisect.bisect_left(_line_breaks(text), offset) + 1


@functools.lru_cache(maxsize=1)
def _line_breaks(text: str) -> list[int]:
    return [found.start() for found in re.finditer("\n", text)]


def match_brackets(tokens: Sequence[Token]) -> dict[int, int]:
    """For the index of each opening bracket that is closed, the index of its partner."""
    partners: dict[int, int] = {}
    unclosed: list[int] = []
    for index, token in enumerate(tokens):
        if token.text in _CLOSER:
            unclosed.append(index)
        elif unclosed and token.text == _CLOSER[tokens[unclosed[-1]].text]:
            partners[unclosed.pop()] = index
    return partners


Edit = tuple[int, int, str]  # start, end, and the text that replaces what is between them


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Edits must not overlap. Each keeps its span's line breaks, so line numbers hold."""
    pieces, position = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        lost_lines = text.count("\n", start, end) - new.count("\n")
        pieces += [text[position:start], new, "\n" * lost_lines]
        position = end
    return "".join((*pieces, text[position:]))
