"""The passes that put a function into the form that the others expect."""

from collections.abc import Callable

from . import loops
from .copier import Copier
from .nodes import Call, Function, Loop, Memory, Value, constant, walk
from .promote import Promoter, promotable, unrollable
from .prune import prune

_MAX_ROUNDS = 8


def simplify(function: Function) -> Function:
    """Unrolling makes indices constant, which frees memory, which makes bounds constant."""
    for turn in range(_MAX_ROUNDS):
        memories, unrolled = promotable(function), unrollable(function)
        if turn and not (memories or unrolled or _carries_constants(function)):
            break
        function = prune(Promoter(function, memories, unrolled).function(function))
    for node in walk(function.body):
        if isinstance(node, Loop):
            node.bound = loops.bound(node)
    return function


def _carries_constants(function: Function) -> bool:
    found = (x for node in walk(function.body) if isinstance(node, Loop) for x in node.carried)
    return any(x.next is x.phi or x.next is x.first for x in found)


class _Inliner(Copier):
    def __init__(self, chosen: Callable[[Call], bool]) -> None:
        super().__init__()
        self._chosen = chosen

    def call(self, old: Call) -> None:
        if not self._chosen(old):
            return super().call(old)
        self.values.update(zip(old.function.inputs, self.args(old), strict=True))
        self.body(old.function.body)
        self.values.update(zip(old.results, [self[x] for x in old.function.outputs], strict=True))


def inline_calls(function: Function, chosen: Callable[[Call], bool] = lambda _: True) -> Function:
    if not any(isinstance(node, Call) and chosen(node) for node in walk(function.body)):
        return function
    return simplify(_Inliner(chosen).function(function))


def with_local_statics(function: Function) -> Function:
    """Works on copies of the `static` variables, so that they can become values."""
    accesses = [x for x in walk(function.body) if isinstance(x, Value) and _is_of_static(x)]
    if not accesses:
        return function
    copier = Copier()
    build = copier.build

    def copy(source: Value, target: Value, at: tuple[Value, ...] = ()) -> None:
        rest = source.data.shape[len(at) :]
        if not rest:
            build.store(target, *at, build.load(source, *at))
        elif source.data.size > 64:
            with build.count(rest[0]) as index:
                copy(source, target, (*at, index))
        else:
            for k in range(rest[0]):
                copy(source, target, (*at, constant("u32", k)))

    for static in dict.fromkeys(x.args[0] for x in accesses):
        copier.values[static] = build.alloc(static.type, Memory(static.data.shape))
        copy(static, copier[static])
    copier.body(function.body)
    for static in dict.fromkeys(x.args[0] for x in accesses if x.op == "store"):
        copy(copier[static], static)
    outputs = [copier[x] for x in function.outputs]
    return simplify(Function(function.inputs, build.finish(), outputs))


def _is_of_static(value: Value) -> bool:
    if value.op not in ("load", "store"):
        return False
    return value.args[0].data.space == "static" and not value.args[0].data.pinned
