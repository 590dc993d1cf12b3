"""Give a place of its own to each of the declarations that several modules make of one name.

As in Slang, the main file's own comes first. The others are reached through the name of their
file, as in `module.lights.gain`.
"""

import re
from collections import defaultdict
from pathlib import PurePath

from ...model import signature as sig

Path = tuple[str, ...]
Declaration = sig.Function | sig.TypeDeclaration | sig.Constant


def shape(function: sig.Function) -> list[tuple[str, str]]:
    """What tells overloads apart."""
    return [(p.direction, p.type.name) for p in function.parameters]


class Namesakes:
    def __init__(self, signature: sig.ModuleSignature, main: str) -> None:
        by_path: dict[Path, list[Declaration]] = defaultdict(list)
        functions = (f for f in signature.functions if f.kind not in ("kernel", "torch_entry"))
        everything: list[Declaration] = [*signature.types, *functions, *signature.constants]
        for declared in everything:
            by_path[(*declared.scope, declared.name)].append(declared)
        self._taken = {path[0] for path in (*by_path, *signature.generics)}
        self._taken |= {(*f.scope, f.name)[0] for f in signature.functions}
        self._aliases: dict[str, str] = {}
        self._moved: set[tuple[str, Path]] = set()  # by module
        # For each name that is left with no meaning, its declarations and their new paths.
        self.ambiguous: dict[Path, list[tuple[Declaration, Path]]] = {}
        for path, found in sorted(by_path.items(), key=lambda item: len(item[0])):
            found = [x for x in found if self.scope(x) == x.scope]
            if not any(_clash(a, b) for a in found for b in found):
                continue
            others = {x.module_path: x for x in found if x.module_path != main}
            for module in others:
                self._moved.add((module, path))
                self._name(module)
            if all(x.module_path != main for x in found):
                self.ambiguous[path] = [(x, (*self.scope(x), x.name)) for x in others.values()]

    def _name(self, module: str) -> None:
        alias = re.sub(r"\W|^(?=\d)", "_", PurePath(module).stem)
        while module not in self._aliases and alias in self._taken:
            alias += "_"
        self._taken.add(self._aliases.setdefault(module, alias))

    def scope(self, declared: Declaration) -> Path:
        """Where it is among the module's attributes. Members move with their struct."""
        path, module = (*declared.scope, declared.name), declared.module_path
        is_moved = any((module, path[: k + 1]) in self._moved for k in range(len(path)))
        return (self._aliases[module], *declared.scope) if is_moved else declared.scope


def _clash(a: Declaration, b: Declaration) -> bool:
    """A header that two modules include declares one thing, and overloads are not namesakes."""
    if (
        a.module_path == b.module_path
        or a.location == b.location
        or None in (a.location, b.location)
    ):
        return False
    return not (isinstance(a, sig.Function) and isinstance(b, sig.Function)) or shape(a) == shape(b)
