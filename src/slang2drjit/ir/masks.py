"""Work out which lanes of a wave reach each `active_mask` together.

Slang's own masks count on it that a lane which returns has left the kernel. In a derivative it has
not: it goes on to its reverse sweep.
"""

import functools
from collections.abc import Sequence

from .builder import carry
from .copier import Copier
from .nodes import TRUE, Function, If, Loop, Node, Value, constant


def with_masks(function: Function, entering: Value | None) -> Function:
    """`entering` is the mask of the lanes that call it. Without one, all that exist do."""
    masks = _Masks()
    if not any(map(masks.is_needed, function.body)):
        return function
    masks.current = entering or masks.ballot(TRUE)
    return masks.function(function)


class _Masks(Copier):
    def __init__(self) -> None:
        super().__init__()
        self.current = constant("u32", -1)
        self.is_needed = functools.cache(self._is_needed)

    def _is_needed(self, node: Node) -> bool:
        if isinstance(node, If):
            return any(map(self.is_needed, (*node.then, *node.otherwise)))
        if isinstance(node, Loop):
            return any(map(self.is_needed, node.body))
        return isinstance(node, Value) and node.op == "active_mask"

    def ballot(self, condition: Value) -> Value:
        return self.build("wave", self.current, condition, type="u32", data="ballot")

    def value(self, old: Value) -> None:
        if old.op == "active_mask":
            self.values[old] = self.current
        else:
            super().value(old)

    def _within(self, mask: Value, source: Sequence[Node], target: list[Node]) -> None:
        outer, self.current = self.current, mask
        with self.build.inside(target):
            self.body(source)
        self.current = outer

    def branch(self, old: If) -> None:
        if not self.is_needed(old):
            return super().branch(old)
        taken = self.ballot(condition := self[old.condition])
        others = self.build("and", self.current, self.build("not", taken))
        new = self.build.branch(condition)
        self._within(taken, old.then, new.then)
        self._within(others, old.otherwise, new.otherwise)

    def loop(self, old: Loop) -> None:
        if not self.is_needed(old):
            return super().loop(old)
        outer, first = self.current, self.ballot(self[old.entry])
        with self.build.loop(self[old.entry], old.bound) as new:
            new.hint, mask = old.hint, carry(new, first)
            self.current = mask.phi
            self.iteration(old, new)
            mask.next = self.ballot(new.again)
        self.current = outer
