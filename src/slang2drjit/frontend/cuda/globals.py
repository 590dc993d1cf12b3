"""Pass a module's shader parameters as arguments.

Slang keeps them in one struct in constant memory. Here they join the `static` variables, which it
hands from function to function, and the entry point sets them from its arguments. So every later
stage treats them as it does any variable.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import product

from ...model import signature as sig
from ..markers.fields import parameter_field, plain_name
from ..shaders import CBUFFER
from ..tokens import Edit, apply_edits
from .dialect import with_plain_accesses
from .survey import CONTEXT
from .syntax import Code, Definition
from .types import stem

_BLOCK = re.compile(r'extern "C" __constant__ (\w+) SLANG_globalParams;\n#define (\w+) .*')
_CBUFFER_ALIAS = re.compile(rf"\b{CBUFFER}\w+ \* (\w+) = (\w+->\w+);")
_STRUCT = re.compile(r"\bstruct (\w+)\s*\{[^}]*\};")
_LINES, _WORD = re.compile(r"^#line.*\n|\n", re.M), re.compile(r"\w+")
_ARRAY = re.compile(r"FixedArray<(.*), ?(\d+)>")
_BY_COLUMNS = re.compile(r"_MatrixStorage_\w*ColMajor\w*")
_RENAMED = sig.Opaque("global whose name Slang changes. Give it a plainer one")
_OWN_CONTEXT = "KernelContext_0"


class ShaderParameters:
    """`declared` are all of the module's, of which Slang has left out any that are empty."""

    def __init__(self, code: bytes, declared: Sequence[sig.Variable]) -> None:
        self.text = text = with_plain_accesses(code.decode(errors="surrogateescape"))
        self._members: dict[str, tuple[str, str, sig.Variable]] = {}  # type and name, by access
        self._block = _BLOCK.search(text)
        if not (block := self._block):
            return
        for alias, access in _CBUFFER_ALIAS.findall(text):
            text = re.sub(rf"\b{alias}->", f"{access}->", text)
        self._code = Code(text := _CBUFFER_ALIAS.sub("", text))
        self.text, named = text, defaultdict(list)
        for variable in (x for x in declared if not _is_empty(x.type)):
            named[plain_name(variable.name.rpartition(".")[2])].append(variable)
        for access, type_, name in self._fields(block[1], block[2]):
            own = named[plain_name(stem(name))]
            variable = own.pop(0) if own else sig.Variable(name, _RENAMED, is_global=True)
            if re.search(rf"\b{access}\b", text):
                self._members[access] = type_, parameter_field(name, variable.no_diff), variable

    def _fields(self, struct: str, pointer: str) -> Iterator[tuple[str, str, str]]:
        for type_, name in self._code.structs[struct]:
            if type_.startswith(CBUFFER):
                yield from self._fields(type_.rstrip(" *"), f"{pointer}->{name}")
            elif name:  # Slang writes no type for a multisampled texture, so that is not parsed
                yield f"{pointer}->{name}", type_, name

    @property
    def used(self) -> tuple[sig.Variable, ...]:
        return tuple(variable for _, _, variable in self._members.values())

    def bound(self, entry: str, numbers: Mapping[str, int]) -> str:
        """The code, with each one set from the argument that `numbers` gives for its name."""
        if not self._members:
            return self._without_block(self.text)
        code = self._code
        context = next(filter(CONTEXT.fullmatch, code.structs), _OWN_CONTEXT)
        structs: dict[str, str] = {}
        starts: list[str] = []
        for type_, name, variable in self._members.values():
            if (number := numbers.get(variable.name)) is not None:
                # Arguments come in a box, which has a number first.
                box, given = f"S2DGlobal_{number}", f"s2d_global{number}"
                structs[box] = f"int unused; {self._by_rows(type_, structs)} value;"
                starts.append(f"{box} {given} = s2d_argument<{box} >(int({number}));")
                starts += self._copy(f"@->{name}", f"{given}.value", type_)
        members = [*code.structs.get(context, ()), *(x[:2] for x in self._members.values())]
        structs[context] = " ".join(f"{type_} {name};" for type_, name in members)
        edits = [*self._threaded(code.functions[entry], context, " ".join(starts))]
        return self._without_block(self._with_structs(apply_edits(self.text, edits), structs))

    def _threaded(self, entry: Definition, context: str, starts: str) -> Iterator[Edit]:
        """Give the context to every function that leads to a use, and send the uses there."""
        code, text = self._code, self.text
        uses = re.compile(rf"\b(?:{'|'.join(self._members)})\b")
        calls = {
            definition: [
                (node, code.functions[node.children[0].text])
                for node in definition.body.walk()
                if node.kind == "call" and node.children[0].text in code.functions
            ]
            for definition in code.functions.values()
        }
        own = {d: name for d in calls for type_, name in d.parameters if CONTEXT.match(type_)}
        needy = {d for d in calls if uses.search(text, d.body.start, d.body.end)}
        while more := {d for d in calls if any(x in needy for _, x in calls[d])} - needy:
            needy |= more
        for definition in needy | {entry}:
            body, pointer = definition.body, own.get(definition, "s2d_globals")
            if definition is entry:
                declared = next((n for n in body.children if n.detail == context), None)
                pointer = f"(&{declared.text if declared else 's2d_globals'})"
                yield from [(declared.start, declared.end, "")] if declared else ()
                first = f"{context} {pointer[2:-1]}; {starts.replace('@', pointer)}"
                yield body.start + 1, body.start + 1, f" {first}"
            elif definition not in own:
                heads = [(definition.start, body.start), code.prototypes.get(definition.name)]
                for start, end in filter(None, heads):
                    at, comma = text.rindex(")", start, end), ", " * bool(definition.parameters)
                    yield at, at, f"{comma}{context} * {pointer}"
            for use in uses.finditer(text, body.start, body.end):
                yield use.start(), use.end(), f"{pointer}->{self._members[use[0]][1]}"
            for call, callee in calls[definition]:
                if callee in needy and callee not in own:
                    yield call.end - 1, call.end - 1, ", " * bool(callee.parameters) + pointer

    def _with_structs(self, text: str, structs: dict[str, str]) -> str:
        """They come after those that they hold, and before any function that names them."""
        assert self._block
        start, *_, context = text.index(self._block[0]), *structs
        before, after = (_without(x, {context}) for x in (text[:start], text[start:]))
        # Slang declares a type just before its first use, so those of statics may come later.
        later = {found[1]: found[0] for found in _STRUCT.finditer(after)}
        lines = self._code.line_directive
        moved = "".join(lines(self._code.struct_starts[name]) + x for name, x in later.items())
        added = " ".join(f"struct {name} {{ {body} }};" for name, body in structs.items())
        return f"{before}{moved}{lines(self._block.start())}{added}{_without(after, later)}"

    def _without_block(self, text: str) -> str:
        """And without the types of unused globals, which C++ may not know."""
        if not self._block:
            return text
        text, pending = _BLOCK.sub("\n", text), [self._block[1]]
        while pending:
            name = pending.pop()
            if name in self._code.structs and len(re.findall(rf"\b{name}\b", text)) == 1:
                text = _without(text, {name})
                pending += _WORD.findall(" ".join(x for x, _ in self._code.structs[name]))
        return text

    def _is_by_columns(self, type_: str) -> bool:
        if array := _ARRAY.fullmatch(type_):
            return self._is_by_columns(array[1].strip())
        members = self._code.structs.get(type_, ())
        return bool(_BY_COLUMNS.fullmatch(type_)) or any(self._is_by_columns(x) for x, _ in members)

    def _columns(self, type_: str) -> tuple[str, str, int, int]:
        """Of a `column_major` matrix: its one member, scalar type, rows and columns."""
        ((array, member),) = self._code.structs[type_]
        found = re.fullmatch(r"FixedArray<(\w+)(\d) ?, ?(\d)>", array)
        assert found
        return member, found[1], int(found[2]), int(found[3])

    def _by_rows(self, type_: str, structs: dict[str, str]) -> str:
        """The same type with plain matrices, which is how arguments come."""
        if not self._is_by_columns(type_):
            return type_
        if array := _ARRAY.fullmatch(type_):
            return f"FixedArray<{self._by_rows(array[1].strip(), structs)}, {array[2]}>"
        if _BY_COLUMNS.fullmatch(type_):
            return "Matrix<{1}, {2}, {3}>".format(*self._columns(type_))
        members = [f"{self._by_rows(x, structs)} {name};" for x, name in self._code.structs[type_]]
        structs[f"S2DRows_{type_}"] = " ".join(members)
        return f"S2DRows_{type_}"

    def _copy(self, target: str, source: str, type_: str) -> Iterator[str]:
        if not self._is_by_columns(type_):
            yield f"{target} = {source};"
        elif array := _ARRAY.fullmatch(type_):
            for k in range(int(array[2])):
                yield from self._copy(f"{target}[{k}]", f"{source}[{k}]", array[1].strip())
        elif _BY_COLUMNS.fullmatch(type_):
            member, _, rows, columns = self._columns(type_)
            for i, j in product(range(rows), range(columns)):
                yield f"{target}.{member}[{j}].{'xyzw'[i]} = {source}.rows[{i}].{'xyzw'[j]};"
        else:
            for member, name in self._code.structs[type_]:
                yield from self._copy(f"{target}.{name}", f"{source}.{name}", member)


def _is_empty(type_: sig.Type) -> bool:
    if isinstance(type_, sig.Array):
        return _is_empty(type_.element)
    return isinstance(type_, sig.Struct) and all(_is_empty(x.type) for x in type_.fields)


def _without(text: str, structs: Container[str]) -> str:
    """What follows each keeps its line."""
    return _STRUCT.sub(lambda x: "".join(_LINES.findall(x[0])) if x[1] in structs else x[0], text)
