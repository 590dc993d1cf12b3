"""Follow views, and the thread's position, through generated code.

Each function is interpreted once for each distinct thing known of its arguments. That gives a
tree of *instances*, in which nearly every access is to one known view.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from ...autodiff.refusals import BUFFER_BY_ADDRESS
from ...frontend.cuda.expressions import Node
from ...frontend.cuda.syntax import Code, Definition
from ...model import abi
from ...model import signature as sig
from ...model.errors import GradientError
from . import values
from .pointers import ATOMIC_CALL, Pointers
from .values import Path, Position, Value

# Past this many instances, constants no longer tell instances apart. That bounds the work.
_DETAILED_INSTANCES = 20_000

_INTEGER = re.compile(r"(\d+)[uUlL]*")
_INTEGER_TYPE = re.compile(r"(?:make_)?u?(?:int|longlong|int64_t|int32_t)([1-4]?)")
_INTEGER_CAST = re.compile(r"\(u?int\)")
_NO_INDEX = re.compile(r"(?:const )?(?:float|double|__half|bool)[1-4]?")
_METHODS = {"load": abi.LOAD, "store": abi.STORE, "data_ptr_at": abi.ADDRESS}
# The calls of builtins/gradients.slang: what each does, and whether it ends with a value.
_GRADIENT_CALLS = {
    "s2d_tangent": (abi.TANGENT, False),
    "s2d_set_tangent": (abi.STORE, True),
    "s2d_accumulate": (abi.ACCUMULATE, True),
    "s2d_accumulate_once": (abi.ACCUMULATE, True),
    "s2d_take": (abi.TAKE, False),
    "s2d_take_once": (abi.TAKE_ONCE, False),
}
SHAPE_MEMBERS = ("sizes", "strides", "dimensionCount")
ELEMENT = "element"  # a load whose address is used: `view[i].x = 1`
READ_ELEMENT = "read element"  # the same, but only to read through it: `y = view[i][k]`

State = dict[str, Value]


@dataclass
class Site:
    """One access to a view."""

    operation: str
    handles: frozenset[int]
    view: Node
    indices: Sequence[Node]
    value: Node | None
    index: tuple[values.Atom | None, ...] | None  # what is known of each place; None if no rank
    is_whole: bool = False  # it names an element of a structured buffer, and not one of its scalars

    @property
    def is_gradient(self) -> bool:
        return all(abi.Handle(handle).is_gradient for handle in self.handles)


@dataclass(eq=False)
class Instance:
    definition: Definition
    result: Value = field(default_factory=dict)
    outputs: list[Value] = field(default_factory=list)  # the parameters' values on return
    calls: dict[Node, "Instance"] = field(default_factory=dict)
    sites: dict[Node, Site] = field(default_factory=dict)
    shapes: dict[Node, frozenset[int]] = field(default_factory=dict)  # reads of SHAPE_MEMBERS
    atomics: set[Node] = field(default_factory=set)
    escaped: set[int] = field(default_factory=set)  # handles that reach code we cannot read


class Flow:
    def __init__(
        self,
        code: Code,
        entry: str,
        argument: Callable[[int, str], Value],
        buffers: Mapping[int, sig.Buffer],
    ) -> None:
        self.code = code
        self.buffers = buffers  # the structured ones, by handle
        self.argument = argument  # the value of a kernel's parameter, by number and C++ type
        self.pointers = cache(Pointers)  # by definition
        self._instances: dict[object, Instance] = {}
        self.entry = self.instance(code.functions[entry], [])

    def instance(self, definition: Definition, arguments: list[Value]) -> Instance:
        is_recursive = definition.name in self.code.prototypes  # it could count for ever
        detailed = len(self._instances) < _DETAILED_INSTANCES and not is_recursive
        if not (detailed and any(map(values.handles, arguments))):
            arguments = [{p: a for p, a in v.items() if not isinstance(a, int)} for v in arguments]
        key = (definition, *(frozenset(value.items()) for value in arguments))
        if key not in self._instances:
            self._instances[key] = Instance(definition)
            _Interpreter(self, self._instances[key]).run(arguments)
        return self._instances[key]

    def reachable(self) -> list[Instance]:
        """Callees before their callers."""
        order: dict[Instance, None] = {}
        seen = set()

        def visit(instance: Instance) -> None:
            if instance not in seen:
                seen.add(instance)
                for callee in instance.calls.values():
                    visit(callee)
                order[instance] = None

        visit(self.entry)
        return list(order)


def _join_states(*states: State | None) -> State | None:
    """None stands for a place that is never reached."""
    reached = [state for state in states if state is not None]
    joined = dict(reached[0]) if reached else None
    for state in reached[1:]:
        assert joined is not None
        for name in joined.keys() | state.keys() if joined != state else ():
            # A variable that one side lacks is not yet declared there.
            mine, theirs = joined.get(name, values.UNUSED), state.get(name, values.UNUSED)
            if mine is not theirs:
                joined[name] = values.join(mine, theirs)
    return joined


class _Interpreter:
    """Pointers to locals are followed as other names for them, so `&` and `*` change nothing."""

    def __init__(self, flow: Flow, instance: Instance) -> None:
        self.flow, self.code, self.instance = flow, flow.code, instance
        self.types = instance.definition.types
        self.state: State = {}
        self.aliases: dict[str, tuple[str, Path]] = {}
        self.untracked: set[str] = set()  # variables that may change behind our back
        self.jumps: dict[str, list[State]] = {"return": [], "break": [], "continue": []}
        self.results: list[Value] = []
        self.loop_heads: dict[Node, State | None] = {}

    def run(self, arguments: list[Value]) -> None:
        names = [name for _, name in self.instance.definition.parameters]
        self.state = dict(zip(names, arguments, strict=True))
        for name in names:
            # It may point to memory that other threads write, unless it holds a view.
            if self.types[name].endswith("*") and not values.handles(self.state[name]):
                self._untrack(name)
        last = self._execute(self.instance.definition.body, self.state)
        final = _join_states(last, *self.jumps["return"]) or {}
        self.instance.outputs = [final.get(name, {}) for name in names]
        self.instance.result = (_join_states(*({"": r} for r in self.results)) or {}).get("", {})

    def _execute(self, node: Node, state: State | None) -> State | None:
        if state is None:
            return None
        self.state, kind, parts = state, node.kind, node.children
        if kind == "block":
            for statement in parts:
                state = self._execute(statement, state)
            # Every branch copies the state, so it must not grow with the length of the code.
            for statement in parts:
                if state and statement.kind == "declare":
                    state.pop(statement.text, None)
            return state
        if kind == "if":
            self._value(parts[0])
            taken = self._execute(parts[1], dict(state))
            return _join_states(taken, self._execute(parts[2], state) if parts[2:] else state)
        if kind in ("loop", "switch"):
            outer, self.jumps["break"] = self.jumps["break"], []
            last = self._loop(node, state) if kind == "loop" else self._switch(node, state)
            breaks, self.jumps["break"] = self.jumps["break"], outer
            return _join_states(last, *breaks)
        if kind in self.jumps:
            self.results += [self._value(result) for result in parts]
            self.jumps[kind].append(state)
            return None
        if kind == "declare":
            self._declare(node)
        elif kind in ("opaque", "evaluate"):
            self._value(node if kind == "opaque" else parts[0])
        return state

    def _loop(self, node: Node, state: State) -> State | None:
        outer = self.jumps["continue"]
        head = _join_states(state, self.loop_heads.get(node))
        while True:
            self.jumps["continue"], self.jumps["break"] = [], []
            last = self._execute(node.children[0], _join_states(head))
            again = _join_states(head, last, *self.jumps["continue"])
            if again == head:
                break
            head = again
        self.jumps["continue"], self.loop_heads[node] = outer, head
        return None  # only a jump leaves a `for (;;)`

    def _switch(self, node: Node, state: State) -> State | None:
        self._value(node.children[0])
        current = None
        for statement in node.children[1].children:
            if statement.kind == "label":
                current = _join_states(current, state)
            current = self._execute(statement, current)
        return _join_states(current, state)

    def _declare(self, node: Node) -> None:
        initial = node.children[0].bare() if node.children else None
        is_pointer = node.detail.endswith("*")
        if initial is None:
            self.state[node.text] = values.UNUSED
        elif initial.kind == "braces" and not initial.text:
            self.state[node.text] = self._aggregate(node.detail, initial.children)
        elif is_pointer and (place := self._place(initial)):
            self.aliases[node.text] = place
        else:
            self.state[node.text] = self._value(initial, ELEMENT if is_pointer else "")
        if is_pointer and node.text not in self.aliases:
            self._untrack(node.text)
        elif _NO_INDEX.fullmatch(node.detail):
            del self.state[node.text]

    def _aggregate(self, type_: str, items: Sequence[Node]) -> Value:
        steps: Sequence[values.Step] = range(len(items))
        if type_ in self.code.structs:
            steps = [name for _, name in self.code.structs[type_]]
        elif vector := _INTEGER_TYPE.fullmatch(type_):
            steps = "xyzw"[: int(vector[1] or 0)]
        elif not type_.startswith("FixedArray"):
            return self._escape(items)
        parts = [self._value(item) for item in items]
        result: Value = {}
        for step, item in zip(steps, parts, strict=False):
            result = values.replaced(result, (step,), item)
        return result

    def _place(self, node: Node) -> tuple[str, Path] | None:
        """The local variable, and the part of it, that an expression names or points to."""
        node = node.bare()
        if node.kind == "name":
            if node.text in self.types:
                return self.aliases.get(node.text, (node.text, ()))
        elif node.kind == "prefix" and node.text in "&*":
            return self._place(node.children[0])
        elif node.kind in ("member", "index") and (base := self._place(node.children[0])):
            is_view = isinstance(self._read(base).get(()), frozenset)
            return None if is_view else (base[0], (*base[1], self._step(node)))
        return None

    def _step(self, node: Node) -> values.Step:
        if node.kind == "member":
            return node.text
        index = self._value(node.children[1]).get(())
        return index if isinstance(index, int) else None

    def _read(self, place: tuple[str, Path]) -> Value:
        return values.part(self.state.get(place[0], {}), place[1])

    def _write(self, place: tuple[str, Path], value: Value) -> None:
        if _NO_INDEX.fullmatch(self.types.get(place[0], "")):
            return
        if place[0] in self.untracked:
            value = values.only_views(value)
        self.state[place[0]] = values.replaced(self.state.get(place[0], {}), place[1], value)

    def _untrack(self, name: str) -> None:
        self.untracked.add(name)
        self.state[name] = values.only_views(self.state.get(name, {}))

    def _escape(self, nodes: Sequence[Node]) -> Value:
        for node in nodes:
            self.instance.escaped |= values.handles(self._value(node))
            if (place := self._place(node)) and self._is_address(node.bare()):
                self._untrack(place[0])
        return {}

    def _is_address(self, node: Node) -> bool:
        if node.kind == "name":
            return self.types.get(node.text, "").endswith("*")
        return node.kind == "prefix" and node.text == "&"

    def _value(self, node: Node, wanted: str = "") -> Value:
        """`wanted` is ELEMENT where an address is expected, or ATOMIC for an atomic's target."""
        node = node.bare()
        kind, parts = node.kind, node.children
        if place := self._place(node):
            return self._read(place)
        if kind == "name" and node.text in ("threadIdx", "blockIdx", "blockDim"):
            return {(step,): Position(node.text, axis) for axis, step in enumerate("xyz")}
        if kind == "literal":
            return {(): int(found[1])} if (found := _INTEGER.fullmatch(node.text)) else {}
        if kind == "opaque":
            self._escape(parts)
            for name in parts:
                if place := self._place(name):
                    self._untrack(place[0])
            return {}
        if kind == "call":
            return self._call(node, wanted)
        if kind == "braces":
            return self._aggregate(node.text, parts)
        if kind in ("member", "index"):
            base = self._value(parts[0], ELEMENT if self.code.is_arrow(node) else wanted)
            if not isinstance(views := base.get(()), frozenset):
                return values.part(base, (self._step(node),))
            if kind == "index" and views <= self.flow.buffers.keys():
                done = self._operations(node, is_pointer=False)
                operation = ELEMENT if len(done) > 1 else min(done, default=abi.LOAD)
                return self._item(node, operation, *parts)
            if node.text in SHAPE_MEMBERS:
                self.instance.shapes[node] = views
                return {}
        elif kind == "prefix" and node.text in "&*":
            return self._value(parts[0], ELEMENT)
        elif kind == "assign":
            return self._assign(node)
        elif kind == "cast" and _INTEGER_CAST.match(self.code.text, node.start):
            return self._value(parts[0])
        elif kind == "choice":
            self._value(parts[0])
            return values.join(self._value(parts[1]), self._value(parts[2]))
        elif kind == "binary" and not any(self._is_address(p.bare()) for p in parts):
            return values.combine(node.text, self._value(parts[0]), self._value(parts[1]))
        return self._escape(parts)

    def _assign(self, node: Node) -> Value:
        target, source = node.children
        place = self._place(target)
        if place is None or self._is_address(target.bare()):
            self._value(target, ELEMENT)
            return self._escape([source])
        value = self._value(source)
        self._write(place, value if node.text == "=" else {})
        return {}

    def _call(self, node: Node, wanted: str) -> Value:
        callee, *arguments = node.children
        name = callee.text
        if callee.kind == "member":
            views = self._value(callee.children[0]).get(())
            if isinstance(views, frozenset) and views <= self.flow.buffers.keys():
                if name == "Load":
                    return self._item(node, abi.LOAD, callee.children[0], arguments[0])
                if name == "GetDimensions":
                    return self._escape(arguments)
            if not isinstance(views, frozenset) or name not in _METHODS:
                return self._escape([callee.children[0], *arguments])
            operation = _METHODS[name]
            if (operation, wanted) in ((abi.LOAD, ELEMENT), (abi.ADDRESS, abi.ATOMIC)):
                operation = wanted
            if operation == ELEMENT and self._operations(node, is_pointer=True) <= {abi.LOAD}:
                operation = READ_ELEMENT
            return self._site(node, operation, callee.children[0], arguments, name == "store")
        if name in _GRADIENT_CALLS:
            operation, has_value = _GRADIENT_CALLS[name]
            return self._site(node, operation, arguments[0], arguments[1:], has_value)
        if name == "s2d_gradient":
            if not (buffers := [*map(abi.Handle, values.handles(self._value(arguments[0])))]):
                raise GradientError(f"{self.code.location(node.start)}: {BUFFER_BY_ADDRESS}")
            return {(): frozenset(abi.gradient_of(handle.slot) for handle in buffers)}
        if name == "s2d_argument":
            number = self._value(arguments[0])[()]
            assert isinstance(number, int)
            return self.flow.argument(number, callee.detail)
        if name in self.code.functions:
            return self._invoke(node, self.code.functions[name], arguments)
        if cast := _INTEGER_TYPE.fullmatch(name):
            if len(arguments) == int(cast[1] or 1):
                return self._aggregate(name, arguments) if cast[1] else self._value(arguments[0])
        elif ATOMIC_CALL.fullmatch(name) and arguments:
            self.instance.atomics.add(node)
            self._value(arguments.pop(0), abi.ATOMIC)
        return self._escape(arguments)

    def _invoke(self, node: Node, definition: Definition, arguments: list[Node]) -> Value:
        instance = self.flow.instance(definition, [self._value(a) for a in arguments])
        self.instance.calls[node] = instance
        for number, (argument, (type_, _)) in enumerate(
            zip(arguments, definition.parameters, strict=True)
        ):
            if type_.endswith("*") and (place := self._place(argument)):
                # A recursive call has no outputs yet.
                output = instance.outputs[number] if instance.outputs else {}
                self._write(place, values.join(self._read(place), output))
                if definition.result.rstrip().endswith("*"):
                    self._escape([argument])
        return instance.result

    def _site(
        self, node: Node, operation: str, view: Node, arguments: list[Node], has_value: bool
    ) -> Value:
        value = arguments.pop() if has_value else None
        if value:
            self._value(value)
        index: list[values.Atom | None] = []
        lengths = (
            [self._length(a) for a in arguments] if len(arguments) == 1 else [1] * len(arguments)
        )
        for argument, length in zip(arguments, lengths, strict=True):
            known = self._value(argument)
            index += [known.get(())] if length == 1 else [known.get((c,)) for c in "xyzw"[:length]]
        handles = values.handles(self._value(view))
        known_index = tuple(index) if all(lengths) else None
        self.instance.sites[node] = Site(operation, handles, view, arguments, value, known_index)
        return {}

    def _operations(self, node: Node, is_pointer: bool) -> set[str]:
        return self.flow.pointers(self.instance.definition).operations(node, is_pointer)

    def _item(self, node: Node, operation: str, buffer: Node, index: Node) -> Value:
        self._site(node, operation, buffer, [index], False)
        site = self.instance.sites[node]
        buffers = [self.flow.buffers[handle] for handle in site.handles]
        is_scalar = all(buffer.width == 1 for buffer in buffers)
        site.operation = operation if any(buffer.writable for buffer in buffers) else abi.LOAD
        site.is_whole, site.index = True, site.index and (*site.index, 0 if is_scalar else None)
        return {}

    def _length(self, node: Node) -> int:
        """The number of components of an integer expression, or 0 if that is not clear."""
        found = _INTEGER_TYPE.fullmatch(self._type(node))
        return int(found[1] or 1) if found else 0

    def _type(self, node: Node) -> str:
        node = node.bare()
        parts = node.children
        if node.kind == "name":
            built_in = "uint3" if node.text in ("threadIdx", "blockIdx", "blockDim") else ""
            return self.types.get(node.text, built_in).rstrip("* ")
        if node.kind == "literal" or (node.kind == "member" and node.text in tuple("xyzw")):
            return "uint"
        if node.kind == "member":
            fields = self.code.structs.get(self._type(parts[0]), ())
            return next((type_ for type_, name in fields if name == node.text), "")
        if node.kind == "index":
            return self._type(parts[0]).removeprefix("FixedArray<").rpartition(",")[0].strip()
        if node.kind == "call" and parts[0].text in self.code.functions:
            return self.code.functions[parts[0].text].result.split()[-1]
        if node.kind == "call":
            scalar = parts[0].text.startswith(("U32_", "I32_"))
            return "uint" if scalar else parts[0].detail or parts[0].text
        if node.kind in ("binary", "prefix", "choice"):
            return self._type(parts[-1])
        return node.text
