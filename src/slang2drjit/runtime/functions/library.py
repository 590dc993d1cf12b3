"""What the functions of one module share."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ...build.options import CallOptions
from ...build.store.base import Store
from ...model import signature as sig
from ...model.leaves import parts
from ..values.structs import python_class
from . import frozen


class Library:
    def __init__(self, store: Store, options: CallOptions) -> None:
        self.store, self.options = store, options
        self.classes: dict[str, type] = {}  # by Slang name, with a mark for each namesake

    def declare(self, declaration: sig.TypeDeclaration) -> type:
        initial = functools.partial(self._initial_values, declaration.type)
        cls = python_class(declaration, self.options.backend, self.struct_class, initial)
        if isinstance(declaration.type, sig.Struct):
            frozen.make_struct_offer(cls)
        known = self.classes.setdefault(_key(declaration.type), cls)
        return known if isinstance(declaration.type, sig.Struct) else cls

    def struct_class(self, type_: sig.Struct) -> type:
        if _key(type_) not in self.classes:
            self.declare(sig.TypeDeclaration(type_.name, (), type_))
        return self.classes[_key(type_)]

    def share_class(self, type_: sig.Struct, original: Any) -> None:
        self.classes[_key(type_)] = self.struct_class(original)

    def evaluate(self, product: str, subject: object, types: Sequence[sig.Type]) -> list[Any]:
        """Plain Python values, from a product that lists their scalars."""
        scalars = iter(json.loads(self.store.fetch(product, subject)))
        return [self._plain(type_, scalars) for type_ in types]

    def _initial_values(self, struct: Any) -> dict[str, Any]:
        fields = {field.name: field.type for field in struct.fields if field.has_default}
        values = self.evaluate("initial_values", struct, list(fields.values())) if fields else []
        return dict(zip(fields, values, strict=True))

    def _plain(self, type_: sig.Type, scalars: Iterator[Any]) -> Any:
        if isinstance(type_, sig.Struct):
            return self.struct_class(type_)(*(self._plain(f.type, scalars) for f in type_.fields))
        if isinstance(type_, sig.Vector | sig.Matrix | sig.Array):
            return tuple(self._plain(part, scalars) for _, part in parts(type_))
        return next(scalars)


def _key(type_: sig.Struct | sig.Enum) -> str:
    return type_.name + "'" * getattr(type_, "namesake", 0)
