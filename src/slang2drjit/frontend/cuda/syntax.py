"""Parse generated CUDA C++ into structs and functions."""

import bisect
import contextlib
import re
from dataclasses import dataclass
from functools import cached_property

from ...model.signature import Location
from ..expansion import COPY
from ..sources import reveal
from ..tokens import match_brackets, tokenize
from .expressions import ExpressionParser, Node, Unparsed

_LINE = re.compile(r'#line (\d+)(?: "(.*)")?')
_OCTAL = re.compile(r"(?:\\[0-7]{3})+")
# A lookup table may have 100,000 numbers, each of which would be an expression.
_NUMBER = r"(?:\w+ ?\()?(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)[Uf]?\)?"
_TABLE = re.compile(rf"\{{[\s{{]*(?:{_NUMBER},\s*){{64,}}{_NUMBER}\s*\}}")


@dataclass(eq=False)
class Definition:
    name: str
    result: str
    parameters: list[tuple[str, str]]  # type and name
    start: int
    body: Node

    @cached_property
    def types(self) -> dict[str, str]:
        """Of every parameter and local. Slang gives each a name of its own."""
        declared = {n.text: n.detail for n in self.body.walk() if n.kind == "declare"}
        return {name: type_ for type_, name in self.parameters} | declared


class Code(ExpressionParser):
    """A translation unit. Whatever precedes Slang's first #line is the user's, and stays as is."""

    def __init__(self, text: str) -> None:
        everything = tokenize(text)
        tokens = [token for token in everything if token.kind != "directive"]
        super().__init__(text, tokens, match_brackets(tokens))
        self.structs: dict[str, list[tuple[str, str]]] = {}
        self.struct_starts: dict[str, int] = {}
        self.globals: dict[str, Node] = {}  # their declarations
        self.functions: dict[str, Definition] = {}
        self.prototypes: dict[str, tuple[int, int]] = {}  # spans; only recursion needs them
        self._marks: list[tuple[int, int, str]] = []  # offset, line, file
        for token in everything:
            if token.kind == "directive" and (found := _LINE.match(token.text)):
                file = found[2] or (self._marks[-1][2] if self._marks else "")
                self._marks.append((token.end + 1, int(found[1]), file))
        self.generated = self._marks[0][0] if self._marks else 0
        self.at = bisect.bisect_left(self.tokens, self.generated, key=lambda token: token.start)
        while self.peek().text:
            self._top_level()

    def _place(self, offset: int) -> tuple[str, int]:
        index = bisect.bisect_right(self._marks, offset, key=lambda mark: mark[0])
        start, line, file = self._marks[index - 1] if index else (0, 1, "generated code")
        return file, line + self.text.count("\n", start, offset)

    def line_directive(self, offset: int) -> str:
        file, line = self._place(offset)
        return f'\n#line {line} "{file}"\n'

    def location(self, offset: int) -> Location:
        file, line = self._place(offset)
        file = _OCTAL.sub(
            lambda found: bytes(int(byte, 8) for byte in found[0].split("\\")[1:]).decode(
                errors="replace"
            ),
            file,
        )
        return Location(COPY.sub("", reveal(file)), line)

    def is_arrow(self, member: Node) -> bool:
        between = self.text[member.children[0].end : member.end]
        return member.kind == "member" and between.lstrip().startswith("->")

    def _top_level(self) -> None:
        first = self.at
        while self.peek().text not in ("{", ";", "=", ""):
            self.at = self.partners.get(self.at, self.at) + 1
        head, opener = self.tokens[first : self.at], self.peek().text
        if opener == "{" and len(head) == 2 and head[0].text == "struct":
            self.structs[head[1].text] = [(n.detail, n.text) for n in self._statement().children]
            self.struct_starts[head[1].text] = head[0].start
        elif opener != "=" and head and head[-1].text == ")":
            opening = next(i for i in range(first, self.at) if self.partners.get(i) == self.at - 1)
            name = self.tokens[opening - 1]
            if opener == ";":
                self.prototypes[name.text] = (head[0].start, self.take().end)
                return
            result = self.text[head[0].start : name.start]
            parameters = self._parameters(opening)
            self.functions[name.text] = Definition(
                name.text, result, parameters, head[0].start, self._statement()
            )
        elif head and head[0].text == "__device__":
            self.at = first
            if (statement := self._statement()).kind == "declare":
                self.globals[statement.text] = statement
        else:
            self._skip_statement()

    def _parameters(self, opening: int) -> list[tuple[str, str]]:
        resume, self.at = self.at, opening + 1
        parameters = []
        while self.at < self.partners[opening]:
            parameters.append(self._declarator())
            self.at += 1
        self.at = resume
        return parameters

    def _declarator(self) -> tuple[str, str]:
        first = self.at
        while self.peek().kind == "name" or self.peek().text in ("*", "::"):
            self.take()
            self.template_arguments()
        name = self.tokens[self.at - 1]
        if self.at - first < 2 or self.tokens[first].kind != "name" or name.kind != "name":
            raise Unparsed
        return " ".join(self.text[self.tokens[first].start : name.start].split()), name.text

    def _skip_statement(self) -> None:
        while self.peek().text not in (";", "}", ""):
            self.at = self.partners.get(self.at, self.at) + 1
        self.at += self.peek().text != "}" or self.tokens[self.at - 1].text == ""

    def _statement(self) -> Node:
        first, start = self.at, self.peek().start
        for parse in (self._control, self._declaration, self._evaluation):
            try:
                return parse(start)
            except Unparsed:
                self.at = first
        self._skip_statement()
        self.at = max(self.at, first + 1)
        return self._opaque(first)

    def _opaque(self, first: int) -> Node:
        tokens = self.tokens[first : self.at]
        names = [Node("name", t.start, t.end, (), t.text) for t in tokens if t.kind == "name"]
        return self.node("opaque", self.tokens[first].start, names)

    def _control(self, start: int) -> Node:
        word = self.take().text
        parts: list[Node] = []
        if word == "{":
            while self.peek().text not in ("}", ""):
                parts.append(self._statement())
            self.take()
            return self.node("block", start, parts)
        if word in ("if", "switch") and self.peek().text == "(":
            self.take()
            parts.append(self.expression())
            self.take(")")
            parts.append(self._statement())
            if word == "if" and self.peek().text == "else":
                self.take()
                parts.append(self._statement())
            return self.node(word, start, parts)
        if word == "for":
            for expected in "(;;)":
                self.take(expected)
            return self.node("loop", start, [self._statement()])
        if word in ("case", "default"):
            while self.take().text != ":":
                pass
            return self.node("label", start, text=word)
        if word not in ("return", "break", "continue", ";"):
            raise Unparsed
        if word != ";":
            parts = [] if self.peek().text == ";" else [self.expression()]
            self.take(";")
        return self.node("block" if word == ";" else word, start, parts)

    def _declaration(self, start: int) -> Node:
        type_, name = self._declarator()
        initial = []
        if self.peek().text == "=":
            self.take()
            first = self.at
            with contextlib.suppress(Unparsed):
                initial.append(self._table(type_) or self.expression())
            if not initial or self.peek().text != ";":  # inline CUDA
                self.at = first
                self._skip_statement()
                self.at -= 1
                initial = [self._opaque(first)]
        self.take(";")
        return self.node("declare", start, initial, name, type_)

    def _table(self, type_: str) -> Node | None:
        """The value of a global that is a long array of plain numbers."""
        start, is_global = self.peek().start, type_.startswith("__device__")
        if not (is_global and type_.count("<") == 1 and _TABLE.match(self.text, start)):
            return None
        self.at = self.partners[self.at] + 1
        return self.node("table", start)

    def numbers(self, table: Node) -> list[float]:
        found = re.findall(_NUMBER, self.text[table.start : table.end])
        return [int(x) if x.lstrip("-").isdecimal() else float(x) for x in found]

    def _evaluation(self, start: int) -> Node:
        expression = self.expression()
        self.take(";")
        return self.node("evaluate", start, [expression])
