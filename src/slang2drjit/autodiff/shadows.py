"""The memory that holds the derivatives of an array's elements."""

from collections.abc import Iterator

from ..ir.builder import Builder
from ..ir.nodes import SCALARS, Foreign, Function, Memory, Value, constant, walk
from .activity import ADD, TAKE, Activity
from .request import Request
from .rules import derivative_type

_ADD, _TAKE = (Foreign(name, "an atomic") for name in (ADD, TAKE))


class Shadows:
    def __init__(self, build: Builder, activity: Activity) -> None:
        self._build, self._activity = build, activity
        self._of: dict[Value, Value] = {}

    def has(self, memory: Value) -> bool:
        return memory.type in SCALARS and self._activity.is_active(memory)

    def __getitem__(self, memory: Value) -> Value:
        return self._of[memory]

    def allocate(self, memory: Value, zeroed: bool) -> None:
        shape, space, is_zeroed = memory.data[:3]
        shadow = Memory(shape, "spilled" if space == "spilled" else "local", zeroed or is_zeroed)
        self._of[memory] = self._build.alloc(derivative_type(memory.type), shadow)

    def allocate_globals(self, function: Function, request: Request) -> None:
        """They start as zeros: what the variables hold at the call is a constant."""
        values = [x for x in walk(function.body) if isinstance(x, Value)]
        # Threads that never wait for each other pass nothing on, and need not all be here.
        together = request.kernel or any(x.op in ("barrier", "wave") for x in values)
        shared = []
        for memory in dict.fromkeys(self._globals(values)):
            if memory.data.space == "shared" and together:
                data = Memory(memory.data.shape, "shared")
                shared.append(Value("global", derivative_type(memory.type), data=data))
                self._of[memory] = shared[-1]
            else:
                self.allocate(memory, zeroed=True)
        if shared and not (request.kernel and request.mode == "forward"):
            if not request.kernel:
                self._build("barrier", type="void", data="block")
            for shadow in shared:
                self._build("clear", shadow, type="void")
            self._build("barrier", type="void", data="block")

    def _globals(self, values: list[Value]) -> Iterator[Value]:
        used = (x.args[0] for x in values if x.op in ("load", "store", "update", "clear"))
        return (x for x in used if x.op == "global" and self.has(x))

    def add(self, memory: Value, at: list[Value], term: Value) -> None:
        build, shadow = self._build, self[memory]
        if shadow.data.space == "shared":
            build("update", shadow, *at, term, data=_ADD)
        else:
            build.store(shadow, *at, build("sum", build.load(shadow, *at), term))

    def take(self, memory: Value, at: list[Value]) -> Value:
        """Leaves zero. Several threads may have stored one value, and only one may have it."""
        build, shadow = self._build, self[memory]
        if shadow.data.space == "shared":
            return build("update", shadow, *at, type=shadow.type, data=_TAKE)
        taken = build.load(shadow, *at)
        build("store", shadow, *at, zero(memory), type="void")
        return taken


def zero(value: Value) -> Value:
    """As the derivative of this value."""
    return constant(derivative_type(value.type), 0)
