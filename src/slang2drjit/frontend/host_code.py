"""Parse the body of a `[DrJitEntryPoint]`, which is our syntax and not Slang's."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from ..model import signature as sig
from ..model.errors import CompileError, suggest
from .tokens import Token, line_of

MAX_NESTING = 64
MAX_TOKENS = 20_000

_LEVELS = (("<<", ">>"), ("+", "-"), ("*", "/", "%"))
_INTEGER_TYPE = re.compile(r"u?int(?:32_t|64_t)?")
_TRIPLE_TYPE = re.compile(r"u?int(?:32_t)?3")
_ELEMENT = re.compile(r"(bool|half|float|double|u?int(?:8_t|32_t|64_t)?)([2-4]?)")
_ALLOWED = "An entry point may only set integers, allocate tensors, dispatch kernels and return."

# An expression is a tuple that starts with what it is:
#   ("number", value)   ("name", name)   (operator, left, right)   ("triple", x, y, z)
#   ("size", view, axis)   ("dims", view)   ("zeros", element, *sizes)   ("like", element, view)
Expression = tuple[Any, ...]


class EntryParser:
    """`kinds` has each parameter's kind, or "any" before types are known.

    `constant` gives the value of a name that is neither a parameter nor a local.
    """

    def __init__(
        self,
        path: str,
        text: str,
        body: Sequence[Token],
        kinds: dict[str, str],
        constant: Callable[[Token], int | None],
        kernels: Collection[str] | None,
    ) -> None:
        self._path, self._text, self._tokens = path, text, body
        self._constant, self._kernels = constant, kernels
        self._kinds = kinds
        self._at = self._depth = 0

    def steps(self, result_count: int) -> tuple[sig.Step, ...]:
        if len(self._tokens) > MAX_TOKENS:
            self._fail(f"An entry point may have at most {MAX_TOKENS} tokens.")
        self._take("{")
        steps: list[sig.Step] = []
        while self._peek() != "}":
            if steps and steps[-1].kind == "return":
                self._fail("Nothing may follow `return`.")
            if not self._accept(";"):
                steps.append(self._step())
        returned = len(steps[-1].values) if steps and steps[-1].kind == "return" else 0
        if returned != result_count:
            self._fail(f"This entry point declares {result_count} results, but returns {returned}.")
        if not any(step.kind == "dispatch" for step in steps):
            self._fail("This entry point dispatches no kernel.")
        return tuple(steps)

    def _token(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def _peek(self, ahead: int = 0) -> str:
        return self._token(ahead).text

    def _line(self) -> int:
        return line_of(self._text, self._token().start)

    def _fail(self, message: str) -> NoReturn:
        raise CompileError(f"{self._path}:{self._line()}: error: {message}")

    def _accept(self, text: str) -> bool:
        found = self._peek() == text and self._at < len(self._tokens) - 1
        self._at += found
        return found

    def _take(self, text: str) -> None:
        if not self._accept(text):
            self._fail(f"Expected '{text}', not '{self._peek()[:40]}'. {_ALLOWED}")

    def _name(self) -> str:
        if self._token().kind != "name":
            self._fail(f"Expected a name, not '{self._peek()[:40]}'. {_ALLOWED}")
        self._at += 1
        return self._peek(-1)

    def _step(self) -> sig.Step:
        line = self._line()
        if self._accept("return"):
            wrapped = self._accept("(")
            values = () if self._peek() == ";" else self._list("view")
            if wrapped:
                self._take(")")
            step = sig.Step("return", "", values, line)
        elif self._accept("__dispatch_kernel"):
            step = self._dispatch(line)
        else:
            step = self._definition(line)
        self._take(";")
        return step

    def _dispatch(self, line: int) -> sig.Step:
        self._take("(")
        kernel = self._name()
        while self._accept("::") or self._accept("."):
            kernel += f".{self._name()}"
        if self._kernels is not None and kernel not in self._kernels:
            self._fail(f"There is no kernel '{kernel}'. {suggest(kernel, sorted(self._kernels))}")
        sizes = self._list("triple") if self._accept(",") else ()
        if len(sizes) not in (0, 2):
            self._fail("A dispatch takes both a grid size and a block size, or neither.")
        self._take(")")
        return sig.Step("dispatch", kernel, self._arguments(None), line, sizes)

    def _definition(self, line: int) -> sig.Step:
        self._accept("const")
        word, wanted = self._peek(), None
        if word in self._kinds and self._peek(1) == "=":
            wanted = self._kinds[word]
        elif word in ("DrJitTensor", "TensorView", "DiffTensorView"):
            self._element()
            wanted = "view"
        elif (
            word in ("var", "let") or _INTEGER_TYPE.fullmatch(word) or _TRIPLE_TYPE.fullmatch(word)
        ):
            self._at += 1
            wanted = None if word in ("var", "let") else "triple" if word[-1] == "3" else "integer"
        else:
            self._fail(f"'{word[:40]}' is not supported here. {_ALLOWED}")
        name = self._name()
        self._take("=")
        value, self._kinds[name] = self._expression(wanted)
        return sig.Step("set", name, (value,), line)

    def _element(self) -> sig.Scalar | sig.Vector:
        self._name()
        if not self._accept("<"):
            return sig.Scalar("float")
        if not (found := _ELEMENT.fullmatch(self._peek())):
            self._fail(f"A tensor cannot hold '{self._peek()[:40]}'.")
        self._at += 1
        self._take(">")
        scalar = sig.Scalar(found[1].removesuffix("32_t"))
        return sig.Vector(scalar, int(found[2])) if found[2] else scalar

    def _arguments(self, wanted: str | None) -> tuple[Expression, ...]:
        self._take("(")
        values = () if self._peek() == ")" else self._list(wanted)
        self._take(")")
        return values

    def _list(self, wanted: str | None) -> tuple[Expression, ...]:
        values = [self._expression(wanted)[0]]
        while self._accept(","):
            values.append(self._expression(wanted)[0])
        return tuple(values)

    def _expression(self, wanted: str | None, level: int = 0) -> tuple[Expression, str]:
        """An expression and its kind: integer, triple, view or other."""
        outer = self._depth
        self._nest(level == 0)
        value, kind = self._expression(None, level + 1) if level < len(_LEVELS) else self._operand()
        while level < len(_LEVELS) and (operator := self._operator(_LEVELS[level])):
            self._nest(True)
            self._expect("integer", kind)
            value = (operator, value, self._expression("integer", level + 1)[0])
        self._depth = outer
        if wanted == "triple" and kind == "integer":
            return ("triple", value, value, value), wanted
        self._expect(wanted or kind, kind)
        return value, kind

    def _nest(self, deeper: bool) -> None:
        self._depth += deeper
        if self._depth > MAX_NESTING:
            self._fail(f"An expression may nest at most {MAX_NESTING} deep.")

    def _expect(self, wanted: str, kind: str) -> None:
        if kind != wanted and "any" not in (kind, wanted):
            description = {"integer": "an integer", "triple": "a uint3", "view": "a tensor"}
            self._at -= 1
            self._fail(f"Expected {description.get(wanted, 'a value of the same type')} here.")

    def _operator(self, choices: Sequence[str]) -> str | None:
        operator = ">>" if self._peek() == self._peek(1) == ">" else self._peek()
        if operator not in choices:
            return None
        self._at += 2 if operator == ">>" else 1
        return operator

    def _operand(self) -> tuple[Expression, str]:
        token = self._token()
        if self._accept("("):
            inner = self._expression(None)
            self._take(")")
            return inner
        if self._accept("-"):
            self._nest(True)
            value, kind = self._operand()
            if value[0] != "number":
                self._expect("integer", kind)
            return ("-", ("number", 0), value), kind
        if token.kind == "number" or token.text in ("true", "false"):
            return self._literal(token.text)
        if token.text == "DrJitTensor":
            return self._allocation(), "view"
        name = self._name()
        if _INTEGER_TYPE.fullmatch(name) or _TRIPLE_TYPE.fullmatch(name):
            parts, count = self._arguments("integer"), 3 if name[-1] == "3" else 1
            if len(parts) not in (1, count):
                self._fail(f"{name}() cannot be made of {len(parts)} values.")
            return (parts[0], "integer") if count == 1 else (("triple", *(parts * 3)[:3]), "triple")
        if self._peek() == "(":
            self._fail(f"'{name}()' cannot be called here. {_ALLOWED}")
        if name not in self._kinds:
            if (number := self._constant(token)) is None:
                self._fail(f"'{name}' is not a parameter, a local or an integer constant.")
            return ("number", number), "integer"
        if self._kinds[name] not in ("view", "any") or not self._accept("."):
            return ("name", name), self._kinds[name]
        method = self._name()
        arguments = self._arguments("integer") if method in ("size", "dims") else None
        if arguments is None or len(arguments) != (method == "size"):
            self._fail("All that can be asked of a tensor here is size(axis) and dims().")
        return (method, name, *arguments), "integer"

    def _literal(self, text: str) -> tuple[Expression, str]:
        digits = text.lower()
        try:
            if text in ("true", "false"):
                value: Any = text == "true"
            elif re.fullmatch(r"(0x[\da-f]{1,16}|\d{1,20})[ul]*", digits):
                value = int(
                    digits.rstrip("ul"), 16 if "x" in digits else 8 if digits[0] == "0" else 10
                )
            else:
                value = float(digits.rstrip("fhl"))
        except ValueError:
            self._fail(f"'{text[:40]}' is not a number.")
        self._at += 1
        return ("number", value), "integer" if type(value) is int else "other"

    def _allocation(self) -> Expression:
        element = self._element()
        self._take(".")
        method = self._name()
        if method in ("emptyLike", "zerosLike"):
            models = self._arguments("view")
            if len(models) == 1:
                return ("like", element, *models)
        elif method in ("empty", "zeros"):
            sizes = self._arguments("integer")
            if 1 <= len(sizes) <= 5:
                return ("zeros", element, *sizes)
        self._fail(
            "Allocate with empty or zeros of 1 to 5 sizes, or emptyLike or zerosLike of a tensor."
        )


def kind_of(type_: sig.Type) -> str:
    if isinstance(type_, sig.View):
        return "view"
    if _TRIPLE_TYPE.fullmatch(type_.name):
        return "triple"
    return "integer" if isinstance(type_, sig.Scalar) and "int" in type_.name else "other"
