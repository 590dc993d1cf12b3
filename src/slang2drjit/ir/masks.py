"""Work out which lanes of a wave reach each `active_mask` together.

Slang's own masks leave some lanes out, and count on it that a lane which returns has left the
kernel. In the IR it has not: it runs on past its guards, and perhaps through a reverse sweep.

Lanes that part at a branch or a loop join again after it, unless it holds a barrier. Those that
skip a barrier have returned, and the others would wait there while they waited at the next vote.
"""

import functools
from collections.abc import Callable, Sequence

from .builder import carry
from .copier import Copier
from .nodes import TRUE, Call, Function, If, Loop, Node, Value, constant


def with_masks(function: Function, entering: Value | None) -> Function:
    """`entering` is the mask of the lanes that call it. Without one, all that exist do."""
    masks = _Masks()
    if not any(map(masks.asks, function.body)):
        return function
    masks.current = entering or masks.ballot(TRUE)
    return masks.function(function)


def _anywhere(test: Callable[[Value], bool]) -> Callable[[Node], bool]:
    @functools.cache
    def holds(node: Node) -> bool:
        if isinstance(node, If):
            return any(map(holds, (*node.then, *node.otherwise)))
        if isinstance(node, Loop | Call):
            return any(map(holds, node.body if isinstance(node, Loop) else node.function.body))
        return test(node)

    return holds


def _is_barrier(value: Value) -> bool:
    is_hidden = value.op == "foreign" and value.data.barrier
    return bool(is_hidden) or (value.op == "barrier" and value.data != "warp")


class _Masks(Copier):
    def __init__(self) -> None:
        super().__init__()
        self.current = constant("u32", -1)
        self.asks = _anywhere(lambda value: value.op == "active_mask")
        self._waits = _anywhere(_is_barrier)

    def ballot(self, condition: Value) -> Value:
        return self.build("wave", self.current, condition, type="u32", data="ballot")

    def _without(self, lanes: Value) -> Value:
        return self.build("and", self.current, self.build("not", lanes))

    def value(self, old: Value) -> None:
        if old.op == "active_mask":
            self.values[old] = self.current
        else:
            super().value(old)

    def _within(self, mask: Value, source: Sequence[Node], target: list[Node]) -> Value:
        outer, self.current = self.current, mask
        with self.build.inside(target):
            self.body(source)
        last, self.current = self.current, outer
        return last

    def branch(self, old: If) -> None:
        if not (self.asks(old) or self._waits(old)):
            return super().branch(old)
        taken = self.ballot(condition := self[old.condition])
        others = self._without(taken)
        new = self.build.branch(condition)
        ends = [self._within(taken, old.then, new.then)]
        ends.append(self._within(others, old.otherwise, new.otherwise))
        if self._waits(old):
            self.current = self.build("select", condition, *ends)

    def loop(self, old: Loop) -> None:
        if not (self.asks(old) or self._waits(old)):
            return super().loop(old)
        outer, first = self.current, self.ballot(self[old.entry])
        skipping = self._without(first)
        with self.build.loop(self[old.entry], old.bound) as new:
            new.hint, mask, leaving = old.hint, carry(new, first), carry(new, skipping)
            self.current = mask.phi
            self.iteration(old, new)
            mask.next = self.ballot(new.again)
            leaving.next = self._without(mask.next)
        self.current = leaving.result if self._waits(old) else outer
