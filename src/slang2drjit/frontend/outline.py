"""Find the functions and types in a source file, without preprocessing it."""

import bisect
import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from .tokens import Token, line_of, match_brackets, tokenize

MARKS = re.compile(r"Differentiable|Derivative|PrimalSubstitute")

_TYPES = {"struct", "class", "extension", "interface"}
_SCOPES = {"namespace", "property", "__subscript", *_TYPES}
_CONTAINERS = {"Array", "Optional", "Tuple"}
_OF_INTEGERS = re.compile(r"(?:vector|matrix) < (?:u?int(?:\d+_t)?|bool)$")
_CONSTRAINT = re.compile(r"(?:[<,]|where|each) ([A-Z]\w*) : (\w+(?: (?:\.|::|&) \w+)*)")
_UNCONSTRAINED = re.compile(r"[<,] (?:typename )?([A-Z]\w*)(?= [>,])")
ACCESSORS = {"get", "set", "ref"}
_HEADS = ("if", "for", "while")


class Definition(NamedTuple):
    """The numbers are indices of tokens."""

    name: str  # empty for an operator, a constructor or an accessor
    attributes: frozenset[str]
    start: int
    name_index: int
    parameters: int  # the opening bracket, or `body` if there is none
    body: int
    end: int
    label: str  # what messages call it
    owner: str  # the type that it is a member of, if any
    property: str  # the one that it is an accessor of, if any


class TypeBody(NamedTuple):
    keyword: str
    name: str
    bases: list[str]
    constraints: dict[str, list[str]]
    declarations: list[list[str]]  # the outermost words of each that ends in `;`


class Outline:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [token for token in tokenize(text) if token.kind != "directive"]
        self.tokens.append(Token("symbol", ";", len(text)))
        self.words = [token.text for token in self.tokens]
        self.partners = match_brackets(self.tokens)
        self._openers = {closer: opener for opener, closer in self.partners.items()}
        self._ends = [-1, *(index for index, word in enumerate(self.words) if word == ";")]
        self.types: list[TypeBody] = []
        self.required: set[str] = set()  # the functions that interfaces ask for with no mark
        self.definitions = list(self._definitions())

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

    def after_place(self, index: int) -> int:
        """Past the name at `index`, and the fields and subscripts that follow it."""
        index += 1
        while self.words[index] in (".", "["):
            index = index + 2 if self.words[index] == "." else self.after(index)
        return index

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

    def subscripted(self, bracket: int) -> int:
        """The first name of the place that the `[` at `bracket` is a subscript of."""
        index = bracket - 1
        while self.opener(index) != index:
            index = self.opener(index) - 1
        return self.place_start(index)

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

    def waived(self, start: int, end: int) -> set[int]:
        """The tokens under a `no_diff` or a `detach`."""
        words = self.words
        marks = (i for i in range(start, end) if words[i] in ("no_diff", "detach"))
        ends = (
            (i, self.no_diff_end(i) if words[i] == "no_diff" else self.after(i + 1)) for i in marks
        )
        return {index for i, past in ends for index in range(i, past or i)}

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

    def constraints(self, name: int, end: int) -> dict[str, list[str]]:
        """The interfaces that each generic parameter of the declaration of `name` must have."""
        past = self.words[name + 1] == "<" and self.after_angles(name + 1)
        bare = _UNCONSTRAINED.findall(" ".join(self.words[name : past or name]))
        found: dict[str, list[str]] = {parameter: [] for parameter in bare}
        for parameter, bounds in _CONSTRAINT.findall(" ".join(self.words[name:end])):
            found.setdefault(parameter, []).extend(b.split()[-1] for b in bounds.split("&"))
        return found

    def items(self, start: int, end: int) -> list[list[str]]:
        """The outermost words of each declaration in a list, up to its default value."""
        found: list[list[str]] = [[]]
        while start < end:
            word = self.spelling(start)
            found += [[]] if word == "," else []
            found[-1] += [word] if word != "," and "=" not in found[-1] else []
            start = (word == "<" and self.after_angles(start)) or self.after(start)
        return [[word for word in item if word != "="] for item in found if item]

    def parameters(self, definition: Definition) -> list[list[str]]:
        if definition.parameters == definition.body:
            return []
        found = self.items(definition.parameters + 1, self.partners[definition.parameters])
        return [] if found == [["void"]] else found

    def returns_nothing(self, definition: Definition) -> bool:
        return "void" in self.words[definition.start : definition.name_index]

    def one_line(self, start: int, end: int, renamed: dict[int, str] | None = None) -> str:
        """The code of some tokens, with no comment or line break."""
        pieces: list[str] = []
        for i in range(start, end):
            apart = self.tokens[i].end < self.tokens[i + 1].start
            pieces += (renamed or {}).get(i, self.words[i]), " " * apart
        return "".join(pieces)

    def line(self, index: int) -> int:
        return line_of(self.text, self.tokens[index].start)

    def _definitions(self) -> Iterator[Definition]:
        header: list[int] = []
        scopes: list[tuple[TypeBody | None, str]] = [(None, "")]  # with the name of a property
        index = 0
        while index < len(self.words):
            word = self.words[index]
            if word not in (";", "{", "}"):
                header.append(index)
                index = (word == "<" and self.after_angles(index)) or self.after(index)
                continue
            spelled = [self.spelling(i) for i in header]
            words, (owner, property_) = set(spelled), scopes[-1]
            is_block = word == "{" and index in self.partners and not words & _SCOPES
            is_function = ("(" in words or words & ACCESSORS) and "=" not in words
            if is_block and is_function:
                yield self._definition(header, index, owner.name if owner else "", property_)
            elif word == "{" and not is_block:
                name = declared_name(spelled) if "property" in words else ""
                scopes.append((self._type_body(header, index) or owner, name))
            elif word == "}" and len(scopes) > 1:
                scopes.pop()
            elif owner:
                owner.declarations.append(spelled)
            if owner and owner.keyword == "interface" and "(" in words:  # perhaps with a default
                required = self._definition(header, index, owner.name, "")
                if not MARKS.search(" ".join(required.attributes)):
                    self.required.add(required.name)
            header, index = [], self.after(index) if is_block else index + 1

    def _type_body(self, header: list[int], body: int) -> TypeBody | None:
        for index, (keyword, name) in enumerate(
            pairwise(i for i in header if self.words[i] != "<")
        ):
            if self.words[keyword] in _TYPES:
                rest = (self.words[i] for i in header[index:] if i > name)
                bases = [w for w in takewhile(lambda w: w != "where", rest) if w.isidentifier()]
                constraints = self.constraints(keyword if keyword + 1 < name else name, body)
                self.types.append(
                    TypeBody(self.words[keyword], self.words[name], bases, constraints, [])
                )
                return self.types[-1]
        return None

    def _definition(self, header: list[int], body: int, owner: str, property_: str) -> Definition:
        words = self.words
        lists = [i for i in header if words[i] == "[" and i in self.partners]
        attributes = frozenset(item[0] for i in lists for item in self.items(i + 1, self.after(i)))
        parameters = max(
            (i for i in header if words[i] == "(" and i in self.partners), default=body
        )
        names = [i for i in header if i < parameters and self.tokens[i].kind == "name"] or header
        name = words[names[-1]]
        is_plain = parameters != body and name not in ("operator", "__init", "set")
        is_plain |= name == "set" and len(names) > 1
        return Definition(
            name if is_plain else "",
            attributes,
            header[0],
            names[-1],
            parameters,
            body,
            self.partners.get(body, body),
            name,
            owner,
            property_,
        )


Declared = tuple[Outline, Definition]


def declared_name(item: list[str]) -> str:
    """The name in `inout float x[3]`, `x : float` or `let N : int`."""
    before = item[: item.index(":")] if ":" in item else item
    return next((word for word in reversed(before) if re.match(r"[^\W\d]", word)), "")
