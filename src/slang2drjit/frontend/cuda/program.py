"""One unit of generated code, with all that its functions share as they are turned into IR."""

import functools
import re
from collections.abc import Collection, Iterator

from ...ir.nodes import Memory, Value
from ...model.signature import Location
from ..markers.fields import Fields, is_no_diff
from .expressions import Node
from .operands import Place
from .survey import BARRIER, CONTEXT, Survey
from .syntax import Code, Definition
from .types import Type, Types, stem

STATICS = "s2d_statics"  # what emitted code calls its pointer to the `static` variables


class Program:
    def __init__(self, text: str, users_files: Collection[str], fields: Fields) -> None:
        self.code = Code(text)
        self.survey, self.fields = Survey(self.code), fields
        self.types = Types(self.code, self._is_no_diff)
        self.context = next(filter(CONTEXT.fullmatch, self.code.structs), None)
        self._users_files = users_files
        self.opaque: dict[Definition, str] = {}  # what cannot be inlined, and why
        self.where = functools.cache(self._where)
        self.variable = functools.cache(self._variable)
        prelude = self.code.text[: self.code.generated]
        # Inline CUDA that calls one of these may be waiting at a barrier.
        self.may_wait = set(re.findall(r"(\w+)\s*\(", prelude) if BARRIER.search(prelude) else ())
        self.may_wait -= {"if", "for", "while", "asm", "volatile", "float", "int", "sizeof"}

    def _is_no_diff(self, struct: str, field: str) -> bool:
        if CONTEXT.fullmatch(struct) and self.fields.is_no_diff_global(stem(field)):
            return True
        return is_no_diff(field)

    def check_globals(self) -> None:
        """Raises unless it is known which of them have a derivative."""
        statics = (name for _, name in self.code.structs.get(self.context or "", ()))
        for name in (*statics, *self.code.globals):
            self.fields.check_global(stem(name))

    def _where(self, node: Node) -> Location | None:
        """If that is in one of the user's files."""
        found = self.code.location(node.start)
        return found if found.path in self._users_files else None

    def is_of_library(self, definition: Definition) -> bool:
        path = self.code.location(definition.body.start).path
        return path not in self._users_files and (path == "core" or path.endswith(".meta.slang"))

    @functools.cached_property
    def statics(self) -> Place:
        assert self.context
        return self._global(self.types[self.context], f"(*{STATICS})", "static")

    def _variable(self, name: str) -> Place:
        declared = self.code.globals[name].detail
        space = "shared" if "__shared__" in declared else "constant"
        # Slang's spelling, by which the size of a pool of shared memory is worked out.
        place = self._global(self.types[declared], f"(*&{name})", space)
        return place._replace(stopped=self.fields.is_no_diff_global(stem(name)))

    def _global(self, type_: Type, text: str, space: str) -> Place:
        columns = (
            Value("global", leaf, data=Memory(shape, space, text=path))  # type: ignore[arg-type]
            for (leaf, shape), path in zip(type_.columns, _column_paths(type_, text), strict=True)
        )
        return Place(type_, tuple(columns), depth=-1)

    def touched_by(self, names: Collection[str]) -> Iterator[Value]:
        """The variables that code with these names in it may change. Statics become pinned."""
        for name in sorted(set(names) & self.code.globals.keys()):
            yield from (x for x in self.variable(name).columns if x.data.space == "shared")
        for column in self.statics.columns if self.context else ():
            if set(re.findall(r"^\(\*\w+\)\.(\w+)", column.data.text)).intersection(names):
                column.data = column.data._replace(pinned=True)
                yield column


def _column_paths(type_: Type, text: str, depth: int = 0) -> Iterator[str]:
    """Empty for a member of ours."""
    if type_.element:
        step = text and text + type_.subscript(f"@{depth}@")
        yield from _column_paths(type_.element, step, depth + 1)
    elif type_.leaf:
        yield text
    for member in type_.members:
        step = "" if member.hidden or not text else f"{text}.{member.name}"
        yield from _column_paths(member.type, step, depth)
