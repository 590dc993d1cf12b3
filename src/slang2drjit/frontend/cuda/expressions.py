"""Parse the expressions of generated CUDA C++."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..tokens import Token

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS, 2) for op in ops.split()}
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<="}
_PREFIXES = {"-", "+", "!", "~", "*", "&", "++", "--"}


class Unparsed(Exception):
    """Inline CUDA can hold any C++. What is not understood is treated as able to do anything."""


@dataclass(eq=False, slots=True)
class Node:
    """A piece of syntax, and the span of text that it came from.

    Expressions: name, literal, group, braces, cast, prefix, binary, assign, choice, call, member,
    index, table. Statements: declare, evaluate, if, loop, switch, label, block, return, break,
    continue, opaque. `text` is the name or operator; `detail` is template arguments or a type.
    """

    kind: str
    start: int
    end: int
    children: Sequence["Node"] = ()
    text: str = ""
    detail: str = ""

    def bare(self) -> "Node":
        """Without the parentheses around it."""
        node = self
        while node.kind == "group":
            node = node.children[0]
        return node

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))


class ExpressionParser:
    def __init__(self, text: str, tokens: Sequence[Token], partners: dict[int, int]) -> None:
        self.text = text
        self.tokens = [*tokens, *[Token("symbol", "", len(text))] * 2]
        self.partners = partners
        self.at = 0

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.at + ahead, len(self.tokens) - 1)]

    def take(self, expected: str | None = None) -> Token:
        token = self.peek()
        if not token.text or expected not in (None, token.text):
            raise Unparsed
        self.at += 1
        return token

    def node(
        self, kind: str, start: int, children: Sequence[Node] = (), text: str = "", detail: str = ""
    ) -> Node:
        return Node(kind, start, self.tokens[self.at - 1].end, children, text, detail)

    def expression(self, weakest: int = 0) -> Node:
        left = self._prefixed()
        while True:
            operator = self.peek().text
            if operator == ">" and self.peek(1).text == ">":
                operator = ">>"
            if operator in _ASSIGNMENTS and weakest == 0:
                self.take()
                left = self.node("assign", left.start, [left, self.expression()], operator)
            elif operator == "?" and weakest <= 1:
                self.take()
                chosen = self.expression()
                self.take(":")
                left = self.node("choice", left.start, [left, chosen, self.expression(1)])
            elif _PRECEDENCE.get(operator, -1) >= weakest:
                self.at += 2 if operator == ">>" else 1
                right = self.expression(_PRECEDENCE[operator] + 1)
                left = self.node("binary", left.start, [left, right], operator)
            else:
                return left

    def template_arguments(self) -> str:
        """Slang puts spaces around a comparison, and none before template arguments."""
        opening = self.peek()
        if opening.text != "<" or opening.start != self.tokens[self.at - 1].end:
            return ""
        depth = 0
        while True:
            token = self.take()
            if token.text in (";", "{", "}"):
                raise Unparsed
            depth += {"<": 1, ">": -1}.get(token.text, 0)
            if depth == 0:
                return self.text[opening.end : token.start].strip()

    def _list(self, closer: str) -> list[Node]:
        items = []
        while self.peek().text != closer:
            items.append(self.expression())
            if self.peek().text != closer:
                self.take(",")
        self.take()
        return items

    def _prefixed(self) -> Node:
        token = self.peek()
        if token.text in _PREFIXES:
            self.take()
            return self.node("prefix", token.start, [self._prefixed()], token.text)
        if token.text == "(" and self._is_cast():
            self.at = self.partners[self.at] + 1
            return self.node("cast", token.start, [self._prefixed()])
        node = self._primary()
        while self.peek().text in ("(", "[", ".", "->"):
            opener = self.take().text
            if opener == "(":
                node = self.node("call", node.start, [node, *self._list(")")])
            elif opener == "[":
                node = self.node("index", node.start, [node, *self._list("]")])
            else:
                name = self.take().text
                node = self.node("member", node.start, [node], name, self.template_arguments())
        return node

    def _is_cast(self) -> bool:
        if self.at not in self.partners or self.peek(1).kind != "name":
            return False
        last, following = (
            self.tokens[self.partners[self.at] - 1],
            self.tokens[self.partners[self.at] + 1],
        )
        return last.text == "*" or following.kind in ("name", "number") or following.text == "("

    def _primary(self) -> Node:
        token = self.take()
        if token.text == "(":
            inner = self.expression()
            self.take(")")
            return self.node("group", token.start, [inner])
        if token.text == "{":
            return self.node("braces", token.start, self._list("}"))
        if token.kind in ("number", "string"):
            return self.node("literal", token.start, text=token.text)
        if token.kind != "name":
            raise Unparsed
        name, arguments = token.text, self.template_arguments()
        while self.peek().text == "::":
            name += self.take().text + self.take().text
            arguments = self.template_arguments()
        if self.peek().text == "{":
            self.take()
            return self.node("braces", token.start, self._list("}"), name)
        return self.node("name", token.start, text=name, detail=arguments)
