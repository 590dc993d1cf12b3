"""A plain function as the runtime calls it: from a flat list of scalars and views to another."""

from dataclasses import dataclass, field, replace

from ...autodiff.request import Derivative, Refusal, Request
from ...autodiff.rules import derivative_type
from ...frontend.cuda.operands import Values
from ...ir.builder import Builder
from ...ir.copier import inline
from ...ir.nodes import (
    FLOATS,
    NO_VIEW,
    VIEW,
    Function,
    Loop,
    Mode,
    Value,
    constant,
    is_structured,
    walk,
)
from ...ir.simplify import simplify
from ...model import signature as sig
from ...model.abi import element_of
from ...model.errors import GradientError
from ...model.leaves import FunctionLeaf, inputs, leaves, outputs
from . import limits
from .accesses import ViewInput
from .caller import FIRST_OUTPUT
from .reading import Inlining, Reader
from .tapes import derive_in_fixed_memory, with_declared_bounds

_HIDDEN = (
    "{} has members that are hidden, as in a Tuple, an Optional, a DifferentialPair or a struct's "
    "base. Use a plain struct"
)
_MOST_FORWARD_PASSES = 16


@dataclass
class Flat:
    function: Function
    leaves: list[FunctionLeaf]  # of the inputs
    given: list[Value]  # for each leaf, its input
    views: dict[Value, ViewInput]
    seeds: list[Value] = field(default_factory=list)
    refusals: list[tuple[tuple[int, ...], str]] = field(default_factory=list)  # by leaves

    @property
    def gradients(self) -> dict[Value, Value]:
        """Of the views that have one. A kernel's structured buffer stands for its own."""
        pairs = {self.given[x.number]: value for value, x in self.views.items() if x.is_gradient}
        return pairs | {value: value for value in self.views if is_structured(value.type)}


def visible(value: Values) -> list[Value]:
    """The leaves of an `S2DHeld` that Python has, with a gradient after each view that has one."""
    pairs = zip(value.leaves, value.type.paths, strict=True)
    return [leaf for leaf, path in pairs if path is not None][1:]


def read(reader: Reader, function: sig.Function, differentiated: bool) -> Flat:
    lowering = reader.lowering(differentiated or bool(function.gradients))
    lowering.build.where = function.location
    lowering.run(reader.entry, [])
    flat = _inputs(lowering, function)
    results = []
    for port, variable in enumerate(outputs(function), FIRST_OUTPUT):
        found = list(lowering.kept[port].leaves)
        if any(x.type == VIEW for x in found):
            raise limits.Refusal("it returns a view")
        if not function.gradients and len(found) != len(leaves(function, variable)):
            raise limits.Refusal(_HIDDEN.format("its result"))
        results += found
    whole = lowering.finish(flat.function.inputs, results, reader.entry, [])
    flat = _as_python_passes_them(flat, whole)
    for name in function.gradients:
        flat.function = _gradient(flat, name)
    return flat


def _inputs(lowering: Inlining, function: sig.Function) -> Flat:
    flat = Flat(Function([], [], []), [], [], {})
    for number, parameter in enumerate(inputs(function)):
        value, own = lowering.arguments[number], leaves(function, parameter)
        gradients = {value.leaves[k + 1]: value.leaves[k] for k in value.type.views()}
        found = [x for x in visible(value) if x not in gradients]
        if [x.type == VIEW for x in found] != [leaf.kind == "view" for leaf in own]:
            raise limits.Refusal(_HIDDEN.format(f"the type of '{parameter.name}'"))
        for k, (x, leaf) in enumerate(zip(found, own, strict=True), len(flat.given)):
            if isinstance(leaf.type, sig.View):
                flat.views[x] = ViewInput(k, element_of(leaf.type)[1], False)
        flat.views |= {g: flat.views[x]._replace(is_gradient=True) for g, x in gradients.items()}
        flat.function.inputs += (*found, *gradients)
        flat.leaves += own
        flat.given += found
    return flat


def _as_python_passes_them(flat: Flat, whole: Function) -> Flat:
    """Small integers come in 32 bits. A view that Python never differentiates has no gradient."""
    build = Builder()
    given = [
        x if leaf.kind in ("view", x.type) else Value("input", leaf.kind)
        for x, leaf in zip(flat.given, flat.leaves, strict=True)
    ]
    passed = {old: build.cast(new, old.type) for old, new in zip(flat.given, given, strict=True)}
    idle = [g for g, x in flat.views.items() if x.is_gradient and flat.leaves[x.number].waived]
    views = {value: x for value, x in flat.views.items() if value not in idle}
    function = Function(
        [*given, *(g for g, x in views.items() if x.is_gradient)], whole.body, whole.outputs
    )
    if idle or given != flat.given:
        passed |= dict.fromkeys(idle, NO_VIEW)
        function.outputs = inline(build, whole, [passed.get(x, x) for x in whole.inputs])
        function = simplify(Function(function.inputs, build.finish(), function.outputs))
    return Flat(function, flat.leaves, given, views)


def _derive(flat: Flat, mode: Mode, wrt: list[Value], nested: bool = False) -> Derivative:
    function = flat.function
    if nested and len(wrt) > _MOST_FORWARD_PASSES:  # so that its tapes can be reversed in turn
        function = with_declared_bounds(function)
    return derive_in_fixed_memory(function, Request(mode, wrt, flat.gradients, nested))


def derivative(flat: Flat, mode: Mode) -> Flat:
    """Its seeds are one for each input in forward mode, and one for each output in reverse mode."""
    pairs = zip(flat.given, flat.leaves, strict=True)
    wrt = [x for x, leaf in pairs if leaf.differentiable and x.type in FLOATS]
    function, refusals = _derive(flat, mode, wrt)
    primal, build = flat.function, Builder()
    sides = [(flat.given, _among(flat.given, wrt))]
    sides.append((primal.outputs, [x.type in FLOATS for x in primal.outputs]))
    (seeded, has_seed), (derived, has_result) = sides if mode == "forward" else sides[::-1]
    seeds = [Value("input", x.type) for x in seeded]
    used = (
        build.cast(x, derivative_type(x.type))
        for x, has in zip(seeds, has_seed, strict=True)
        if has
    )
    results = inline(build, function, [*primal.inputs, *used])
    found = iter(results[len(primal.outputs) :] if mode == "forward" else results)
    zero = constant("f32", 0)
    results = [
        build.cast(next(found), x.type) if has else zero
        for x, has in zip(derived, has_result, strict=True)
    ]
    function = Function([*primal.inputs, *seeds], build.finish(), results)
    return replace(flat, function=function, seeds=seeds, refusals=_by_leaves(flat, refusals))


def _among(values: list[Value], chosen: list[Value]) -> list[bool]:
    members = set(chosen)
    return [x in members for x in values]


def _by_leaves(flat: Flat, refusals: list[Refusal]) -> list[tuple[tuple[int, ...], str]]:
    numbers = {x: k for k, x in enumerate(flat.given)}
    numbers |= {value: x.number for value, x in flat.views.items()}
    return [(tuple(numbers[x] for x in sources), message) for sources, message in refusals]


def _gradient(flat: Flat, name: str) -> Function:
    """Of the one result, for the parameter of this name."""
    pairs = list(zip(flat.given, flat.leaves, strict=True))
    own = [(x, leaf) for x, leaf in pairs if leaf.parameter == name]
    wrt = [x for x, leaf in own if leaf.differentiable]
    build, primal = Builder(), flat.function
    one = constant(derivative_type(primal.outputs[0].type), 1)
    backward = _derive(flat, "backward", wrt, nested=True)
    forward = None
    if _has_checkpoints(backward.function) and len(wrt) <= _MOST_FORWARD_PASSES:
        # Reverse mode of those would need checkpoints of the checkpoints.
        forward = _derive(flat, "forward", wrt, nested=True)
    if forward and not forward.refusals:
        units = ([constant(derivative_type(x.type), x is y) for x in wrt] for y in wrt)
        found = [inline(build, forward.function, [*primal.inputs, *unit])[-1] for unit in units]
    elif backward.refusals:
        raise GradientError(backward.refusals[0].message)
    else:
        found = inline(build, backward.function, [*primal.inputs, one])
    gradients = dict(zip(wrt, found, strict=True))
    results = [build.cast(gradients.get(x, constant(x.type, 0)), x.type) for x, _ in own]
    return simplify(Function(primal.inputs, build.finish(), results))


def _has_checkpoints(function: Function) -> bool:
    return any(isinstance(x, Loop) and not x.bound for x in walk(function.body))
