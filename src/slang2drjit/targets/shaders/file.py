"""Write a whole shader: the structs, the function, and a compute entry point that calls it."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import count
from string import Template

from ...ir.nodes import Function
from ...model import signature as sig
from ...model.leaves import KINDS, parts
from .dialects import Dialect
from .layout import Interface, row_kind, scalar_of
from .statements import Speller, indented, statements

ENTRY_POINT = "// The compute entry point. The function above needs nothing below this line."


def identifier(*words: str) -> str:
    """In ASCII, and with no `__`, which GLSL reserves."""
    text = re.sub(r"[^\0-\x7f]", lambda found: f"u{ord(found[0]):04x}", "_".join(words))
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def name_of(function: sig.Function) -> str:
    """The prefix keeps it apart from each language's keywords and built-in functions."""
    gradients = (f"grad_{name}" for name in function.gradients)
    return identifier("s2d", *function.scope, function.name, *gradients)


def _members(prefix: str, variables: Sequence[sig.Variable]) -> dict[str, sig.Type]:
    """By their names in the shader. Empty structs are left out, since WGSL has none."""
    found: dict[str, sig.Type] = {}
    for variable in variables:
        if any(_scalars("", variable.type)):
            found[_unique(identifier(prefix, variable.name), found)] = variable.type
    return found


def _unique(name: str, taken: Container[str]) -> str:
    return next(x for k in count() if (x := f"{name}_{k}" if k else name) not in taken)


def _scalars(path: str, type_: sig.Type) -> Iterator[tuple[str, str]]:
    """The expression for each, and its kind."""
    if isinstance(type_, sig.Struct):
        for name, member in _members("m", type_.fields).items():
            yield from _scalars(f"{path}.{name}", member)
    elif isinstance(type_, sig.Vector) and type_.length > 1:
        yield from (
            (f"{path}.{axis}", KINDS[type_.element.name]) for axis in "xyzw"[: type_.length]
        )
    elif isinstance(type_, sig.Matrix | sig.Array):
        for step, part in parts(type_):
            yield from _scalars(path + step, part)
    else:
        yield path, KINDS[scalar_of(type_).name]


def shader(function: Function, interface: Interface, dialect: Dialect) -> str:
    return _File(interface, dialect).text(function)


class _File:
    def __init__(self, interface: Interface, dialect: Dialect) -> None:
        self._name, self._dialect = interface.name, dialect
        self._speller = Speller(dialect, interface.name)
        self._parameters = _members("p", interface.inputs)
        self._result = interface.result
        self._inputs = [x for item in self._parameters.items() for x in _scalars(*item)]
        self._outputs = list(_scalars("result", self._result))
        self._structs: dict[sig.Struct, str] = {}
        self._declarations: list[str] = []

    def text(self, function: Function) -> str:
        own, entry = self._function(function), self._entry()
        first, *rest = Template(self._dialect.head).substitute(name=self._name).split("\n")
        wide = [self._dialect.wide_head] if self._speller.kinds & {"i64", "u64"} else []
        head = "\n".join(filter(None, (first, *wide, *rest)))
        helper = [self._helper()] if self._speller.needs_helper else []
        title = f"// {self._name}, exported by slang2drjit. Its buffer of data takes data.bin."
        sections = (title, head, *self._declarations, *helper, own, ENTRY_POINT, entry)
        return "\n\n".join(sections) + "\n"

    def _type(self, type_: sig.Type) -> str:
        if isinstance(type_, sig.Struct):
            return self._struct(type_)
        kind = KINDS[scalar_of(type_).name].replace("f16", "f32")
        scalar = self._speller.type(kind)
        is_vector = isinstance(type_, sig.Vector) and type_.length > 1
        return self._dialect.vectors[kind].format(len(parts(type_))) if is_vector else scalar

    def _typed(self, name: str, type_: sig.Type) -> str:
        """A matrix is an array of its rows, which means the same in every language."""
        shape = []
        while isinstance(type_, sig.Array | sig.Matrix):
            shape.append(len(elements := parts(type_)))
            type_ = elements[0][1]
        return self._speller.typed(name, self._type(type_), shape)

    def _struct(self, struct: sig.Struct) -> str:
        if struct not in self._structs:
            end = self._dialect.member_end
            members = [self._typed(*item) + end for item in _members("m", struct.fields).items()]
            taken = [
                *self._structs.values(),
                *(f"{self._name}_{x}" for x in ("data", "block", "float")),
            ]
            name = self._structs[struct] = _unique(identifier(self._name, struct.name), taken)
            self._declarations.append("\n".join((f"struct {name}", "{", *indented(members), "};")))
        return self._structs[struct]

    def _defined(self, name: str, result: str, parameters: list[str], body: list[str]) -> str:
        head = self._dialect.function.format(
            result=result, name=name, parameters=", ".join(parameters)
        )
        return "\n".join((head, "{", *indented(body), "}"))

    def _helper(self) -> str:
        speller = self._speller
        word = speller.typed("word", speller.type("u32"))
        body = [f"return {speller.operation('bitcast', 'f32', 'word')};"]
        return self._defined(f"{self._name}_float", speller.type("f32"), [word], body)

    def _function(self, function: Function) -> str:
        paths = {x: path for x, (path, _) in zip(function.inputs, self._inputs, strict=True)}
        body, results = statements(function, self._speller, paths)
        body.append(f"{self._dialect.variable}{self._typed('result', self._result)};")
        body += (f"{path} = {x};" for (path, _), x in zip(self._outputs, results, strict=True))
        parameters = [self._typed(*item) for item in self._parameters.items()]
        if self._dialect.data_parameter:
            parameters.insert(0, f"{self._dialect.data_parameter}{self._name}_data")
        return self._defined(
            self._name, self._type(self._result), parameters, [*body, "return result;"]
        )

    def _entry(self) -> str:
        dialect, reads, writes = self._dialect, len(self._inputs), len(self._outputs)
        body = [f"{dialect.variable}{self._typed(*item)};" for item in self._parameters.items()]
        for k, (path, kind) in enumerate(self._inputs):
            body.append(
                f"{path} = {self._from_word(f'main_inputs[id.x * {reads}u + {k}u]', kind)};"
            )
        arguments = [f"{self._name}_data"] * bool(dialect.data_parameter) + [*self._parameters]
        result = dialect.constant + self._typed("result", self._result)
        body.append(f"{result} = {self._name}({', '.join(arguments)});")
        for k, (path, kind) in enumerate(self._outputs):
            body.append(f"main_outputs[id.x * {writes}u + {k}u] = {self._to_word(path, kind)};")
        sides = (("input", reads), ("output", writes))
        has_no_row = " || ".join(f"id.x >= {side}_words / {n}u" for side, n in sides if n)
        lines = "\n".join(indented(body))
        return Template(dialect.entry).substitute(
            name=self._name, body=lines, has_no_row=has_no_row
        )

    def _from_word(self, text: str, kind: str) -> str:
        spell = self._speller.operation
        text = spell("bitcast", "f32", text) if row_kind(kind) == "f32" else text
        return text if kind in ("f16", "f32", "u32") else spell("cast", kind, text)

    def _to_word(self, text: str, kind: str) -> str:
        spell = self._speller.operation
        if row_kind(kind) != "f32":
            return spell("cast", "u32", text)
        return spell("bitcast", "u32", spell("cast", "f32", text) if kind == "f64" else text)
