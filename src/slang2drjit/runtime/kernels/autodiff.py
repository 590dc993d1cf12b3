"""A launch as one operation in Dr.Jit's AD graph."""

from typing import Any

import drjit as dr

from ...model import abi
from ...model.abi import Handle, gradient_of, values_of
from ...model.errors import GradientError
from ..devices import core
from ..graph import join
from ..values.views import Shape
from .geometry import Sizes
from .memo import remember
from .plan import Plan
from .recording import discard
from .setup import GIVEN, KEPT, LITERAL, ZEROS, Setup
from .tracking import Tracking

# Atomics in a loop get this many words of tape between all threads, and at least this many each.
_TAPE_WORDS, _LEAST_TAPE_DEPTH = 1 << 22, 16
_LITERAL = dr.VarState.Literal


def launch(
    tracking: Tracking,
    arrays: dict[Handle, Any],
    indirect: list[Any],
    buffers: dict[Handle, Any],
    packed: bytes,
    held: list[Any],
    shapes: tuple[Shape, ...],
    sizes: Sizes,
) -> Setup:
    """Launch with some of `arrays` or `indirect` tracked, and track the outputs in `buffers`.

    `buffers` and `held` start as their detached twins; `packed` has the addresses of the latter.
    """
    plan = tracking.plan
    taped = tracking.is_differentiated and bool(plan.pass_.facts.draws)
    setup = plan.setup(shapes, sizes, taped)
    if not tracking.is_differentiated:
        setup.run(buffers, packed)
        return setup

    tape = _new_tape(plan, setup.threads) if taped and setup.threads else None
    saved = {}
    for handle in tracking.starting_handles:
        saved[handle], buffers[handle] = buffers[handle], dr.opaque(buffers[handle])
    setup.run(buffers, packed, tape)
    for handle in tracking.final_handles:
        saved[handle] = dr.detach(buffers[handle])
    for handle in plan.borrowed:
        saved[handle] = dr.opaque(saved[handle])  # its owner may write to it before the derivative

    inputs = [arrays[values_of(slot)] for slot in tracking.inputs]
    inputs += [indirect[place] for place in tracking.scalar_places]
    results = [buffers[values_of(slot)] for slot in tracking.outputs]
    outputs = join(Record(tracking, setup, saved, packed, held, tape), inputs, results)
    for slot, output in zip(tracking.outputs, outputs, strict=True):
        buffers[values_of(slot)] = output
    return setup


def _new_tape(plan: Plan, threads: int) -> Any:
    depth = plan.pass_.facts.draws_per_thread
    if depth < 0:
        depth = max(_TAPE_WORDS // threads, _LEAST_TAPE_DEPTH)
    if (words := 1 + (depth + 1) * threads) >> 32:
        raise GradientError(
            f"{plan.name}() has too many threads to record the results of its atomics."
        )
    return dr.opaque(plan.types.UInt64, 0, words)


class Record:
    """What the derivative passes of one launch need. It refers to no tracked array."""

    __slots__ = ("indirect", "packed", "saved", "setup", "tape", "tracking")

    def __init__(
        self,
        tracking: Tracking,
        setup: Setup,
        saved: dict[Handle, Any],
        packed: bytes,
        indirect: list[Any],
        tape: Any,
    ) -> None:
        self.tracking, self.setup, self.saved = tracking, setup, saved
        self.packed, self.indirect, self.tape = packed, indirect, tape

    def _run(
        self, mode: abi.Mode, slots: list[int], seeds: list[Any], wanted: list[int]
    ) -> list[Any]:
        """One pass, from the derivatives of `slots` to those of the slots that are `wanted`."""
        tracking, buffers = self.tracking, self.saved.copy()
        plan = tracking.plan
        key: tuple[Any, ...] = (self.setup, mode)  # then the slots whose seeds are literals
        if core.is_freezing(plan.name):
            discard(plan, "it was launched outside the frozen function that differentiates it")
        for place, slot in enumerate(slots):
            seed = buffers[gradient_of(slot)] = seeds[place]
            key += (slot,) if seed.state is _LITERAL else ()
        setup = tracking.setups.get(key) or remember(
            tracking.setups, key, self._new_setup(mode, slots, key[2:], wanted)
        )
        setup.run(buffers, self.packed, self.tape)
        if self.tape is not None and self.tape[0]:
            raise GradientError(
                f"{plan.name}(): the {mode} pass could not be given the results that the launch "
                f"got from its atomics ({', '.join(map(str, plan.pass_.facts.draws))}). A thread "
                f"used more than {(len(self.tape) - 1) // setup.threads - 1}, or a custom "
                "derivative repeats them."
            )
        return [buffers[gradient_of(slot)] for slot in wanted]

    def _new_setup(
        self, mode: abi.Mode, seeds: list[int], literals: tuple[int, ...], wanted: list[int]
    ) -> Setup:
        tracking, roles = self.tracking, list(self.tracking.value_roles)
        for slot in seeds:
            roles[gradient_of(slot)] = LITERAL if slot in literals else GIVEN
        for slot in wanted:
            roles[gradient_of(slot)] = KEPT if slot in seeds else ZEROS
        pass_ = tracking.plan.declaration.pass_for(mode, True, bool(tracking.scalar_places))
        tracking.warn_of_pass(pass_)
        return Setup(pass_, self.setup.circumstances._replace(roles="".join(roles)))

    @property
    def name(self) -> str:
        return self.tracking.plan.name

    def forward(self, seeds: list[Any]) -> list[Any]:
        tracking = self.tracking
        slots = tracking.inputs
        if tracking.scalar_places:
            types = tracking.plan.types
            all_scalars = dr.zeros(types.Float64, len(tracking.plan.declaration.layout.scalars))
            for number, tangent in zip(tracking.scalar_numbers, seeds[len(slots) :], strict=True):
                with core.unmasked(all_scalars):
                    dr.scatter(all_scalars, types.Float64(tangent), types.UInt(number))
            slots, seeds = [*slots, tracking.scalar_slot], [*seeds[: len(slots)], all_scalars]
        return self._run("forward", slots, seeds, tracking.outputs)

    def backward(self, seeds: list[Any]) -> list[Any]:
        tracking = self.tracking
        if not tracking.scalar_places:
            return self._run("backward", tracking.outputs, seeds, tracking.inputs)
        wanted = [*tracking.inputs, tracking.scalar_slot]
        *gradients, all_scalars = self._run("backward", tracking.outputs, seeds, wanted)
        for place, number in zip(tracking.scalar_places, tracking.scalar_numbers, strict=True):
            with core.unmasked(all_scalars):
                gradient = dr.gather(type(all_scalars), all_scalars, number)
            gradients.append(type(self.indirect[place])(gradient))
        return gradients
