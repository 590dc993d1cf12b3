"""A launch under `dr.freeze`, as gathers and scatters that Dr.Jit can record.

The traced code only reads; see targets/drjit/writes.py. Its results are written here.
"""

from collections import Counter
from typing import Any

import drjit as dr

from ...model import abi
from ...model.abi import Handle, values_of
from ...model.errors import GradientError
from ...model.leaves import KINDS, TYPE_NAMES
from ..devices import core
from ..functions import checks
from ..functions.runtime import no_collection_while_recording
from ..graph import join
from ..values.dtypes import DTYPES, backend_of
from ..values.views import Shape
from .geometry import Sizes
from .lanes import Grid, Lanes, LaunchView, Place
from .recording import Recording, discard
from .traceable import Obstacle, Traceable
from .tracking import Tracking


def launch(
    traceable: Traceable,
    tracking: Tracking | None,
    given: tuple[list[Any], list[Any]],
    arrays: dict[Handle, Any],
    buffers: dict[Handle, Any],
    shapes: tuple[Shape, ...],
    sizes: Sizes,
) -> bool:
    """Put the outputs in `buffers`, or else discard the recording and return False.

    `given` has the values of the views and of the scalars. `buffers` starts as `arrays`, detached.
    """
    plan, recording = traceable.plan, Recording.current()
    tracking = tracking if tracking and tracking.is_differentiated else None
    plan.check_sizes(shapes, sizes)
    with no_collection_while_recording():
        try:
            if not recording or recording.is_discarded:
                raise Obstacle("the frozen function is not one of Python's")
            traceable.check_arguments(*given)
            traced = _Launch(traceable, tracking, given[1], buffers, shapes, sizes)
        except Obstacle as obstacle:
            discard(plan, str(obstacle))
            return False
        dr.eval(buffers, traced.scalars)
        recording.tie_to_widths(buffers.values(), plan.types.Float)
        traced.run(buffers)
    if tracking:
        indirect = plan.scalars.arrays(given[1])
        inputs = [arrays[values_of(slot)] for slot in tracking.inputs]
        inputs += [indirect[place] for place in tracking.scalar_places]
        handles = [*map(values_of, tracking.outputs)]
        outputs = join(traced, inputs, [buffers[handle] for handle in handles])
        buffers.update(zip(handles, outputs, strict=True))
    return True


class _Launch:
    """It has the derivatives of the launch too, and so refers to no tracked array."""

    def __init__(
        self,
        traceable: Traceable,
        tracking: Tracking | None,
        scalars: list[Any],
        buffers: dict[Handle, Any],
        shapes: tuple[Shape, ...],
        sizes: Sizes,
    ) -> None:
        plan = self._plan = traceable.plan
        self.name, self._traceable, self._tracking = plan.name, traceable, tracking
        traceable.check_sizes(shapes, sizes)
        self._writes = traceable.pass_for("primal").product.writes
        if tracking:  # later, it would be too late for a real launch
            traceable.pass_for("forward")
            traceable.pass_for("backward")
        self._views = [self._view(slot, buffers, shape) for slot, shape in enumerate(shapes)]
        leaves = plan.declaration.layout.scalars
        self.scalars = [self._scalar(*pair) for pair in zip(leaves, scalars, strict=True)]
        self._grid = self._choose_grid(sizes)
        self._places: list[Place] = []
        for write in self._writes:
            if write.is_read and not self._is_owned(write):
                name = plan.leaves[write.slot].name
                raise Obstacle(f"a thread may read what another writes to '{name}'")

    def _view(self, slot: int, buffers: dict[Handle, Any], shape: Shape) -> LaunchView:
        leaf = self._plan.leaves[slot]
        scalar, length = abi.element_of(leaf.type)
        kind, count = getattr(self._plan.types, DTYPES[scalar.name].flat), dr.prod(shape) * length
        data = buffers.get(values_of(slot))
        data = dr.zeros(kind, count) if data is None else kind(data)
        if slot in self._plan.declaration.layout.buffers:  # see abi.Layout
            shape = (*(shape if abi.texture_rank(leaf.type) else [count // length]), length)
            length = 1
        return LaunchView(f"'{leaf.name}'", data, shape, scalar.size * length)

    def _scalar(self, leaf: abi.Leaf, value: Any) -> Any:
        kind = KINDS[leaf.type.name]
        if backend_of(type(value)):
            value = dr.detach(value.array)
        else:
            value = {"b": bool, "f": float}.get(kind[0], int)(value)
        return getattr(self._plan.types, TYPE_NAMES[kind])(value)

    def _choose_grid(self, sizes: Sizes) -> Grid:
        lanes = [block * count for block, count in zip(sizes[0], sizes[1], strict=True)]
        whole = Grid(sizes[0], sizes[1], lanes.copy(), (2, 1, 0))
        trace = Lanes(self._plan.types, whole)
        limits, _ = self._traceable.limits.call(trace, self._inputs(trace), [])
        axes = self._traceable.pass_for("primal").product.limited_axes
        for axis, limit in zip(axes, limits, strict=True):
            if limit.state == dr.VarState.Literal:
                lanes[axis] = min(lanes[axis], max(limit[0], 1))
        # As the elements of an output lie in memory.
        own = [axis for write in self._writes[-1:] for axis in write.axes if axis >= 0]
        order = [*(axis for axis in whole.order if axis not in own), *dict.fromkeys(own)]
        return whole._replace(lanes=lanes, order=order)

    def _is_owned(self, write: abi.Write) -> bool:
        """Whether no two lanes can meet there."""
        return all(count == 1 or axis in write.axes for axis, count in enumerate(self._grid.lanes))

    def _inputs(self, lanes: Lanes) -> list[Any]:
        for view in self._views:
            view.lanes = lanes
        return [*self._views, *self.scalars, *lanes.geometry]

    def run(self, buffers: dict[Handle, Any]) -> None:
        plan, lanes = self._plan, Lanes(self._plan.types, self._grid)
        code, inputs = self._traceable.pass_for("primal").code, self._inputs(lanes)
        results, fault = code.call(lanes, inputs, [])
        if fault:
            mode = plan.declaration.options.bounds_check
            checks.note(f"{plan.name}()", code, mode, lanes, inputs, fault)
        tracked = self._tracking.outputs if self._tracking else ()
        stores = [x for x in self._writes if not x.adds]
        contested = {x for x in stores if x.slot in tracked and not self._is_owned(x)}
        if contested or max(Counter(x.slot for x in stores if not x.axes).values(), default=0) > 1:
            dr.schedule(results)  # it takes several passes, which would each compute them
        parts = zip(self._writes, results[::3], results[1::3], strict=True)
        for write, active, offset in parts:
            length = len(self._views[write.slot].data)
            is_dense = lanes.is_dense(offset, length)
            place = Place(active & lanes.lanes, offset, is_dense, write.adds, bool(write.axes))
            is_contested = write in contested and not is_dense
            self._places.append(place.with_one_writer(lanes, length) if is_contested else place)
        starts = {slot: view.data for slot, view in enumerate(self._views)}
        outputs = self._written(starts, results[2::3])
        for slot in {*plan.allocated, *(write.slot for write in self._writes)}:
            given = buffers.get(values_of(slot), outputs[slot])
            buffers[values_of(slot)] = type(given)(outputs[slot])

    def _written(self, starts: dict[int, Any], values: list[Any]) -> dict[int, Any]:
        """By slot, for those in `starts`."""
        arrays = {slot: type(x)(x) for slot, x in starts.items()}
        for write, place, value in zip(self._writes, self._places, values, strict=True):
            if write.slot in arrays:
                arrays[write.slot] = place.written(
                    arrays[write.slot], 0 if value is None else value
                )
        dr.schedule(arrays)
        return arrays

    def _start(self, mode: abi.Mode) -> tuple[Tracking, Lanes, list[Any]]:
        """A derivative is refused, and warned of, exactly as that of a real launch."""
        tracking = self._tracking
        assert tracking
        core.is_freezing(self.name)  # for its error in symbolic code
        declaration, count = self._plan.declaration, len(self._views)
        tracking.warn_of_pass(declaration.pass_for(mode, True, bool(tracking.scalar_places)))
        tracked = {*tracking.inputs, *(count + number for number in tracking.scalar_numbers)}
        for sources, message in self._traceable.pass_for(mode).code.refusals:
            if not tracked.isdisjoint(sources):
                raise GradientError(message)
        lanes = Lanes(self._plan.types, self._grid)
        for view in self._views:
            view.derivative = None
        return tracking, lanes, self._inputs(lanes)

    def forward(self, tangents: list[Any]) -> list[Any]:
        views = self._views
        with core.unmasked(views[0].data):
            dr.eval(tangents)
            tracking, lanes, inputs = self._start("forward")
            for slot, tangent in zip(tracking.inputs, tangents, strict=False):
                views[slot].derivative = tangent
            seeds = [None if isinstance(x, LaunchView) else type(x)(0) for x in inputs]
            of_scalars = tangents[len(tracking.inputs) :]
            for number, tangent in zip(tracking.scalar_numbers, of_scalars, strict=True):
                seeds[len(views) + number] = tangent
            results, _ = self._traceable.pass_for("forward").code.call(lanes, inputs, seeds)
            starts = {slot: _or_zeros(views[slot]) for slot in tracking.outputs}
            return [*self._written(starts, results[2::3]).values()]

    def backward(self, gradients: list[Any]) -> list[Any]:
        views = self._views
        with core.unmasked(views[0].data):
            assert self._tracking
            left = {s: type(x)(x) for s, x in zip(self._tracking.outputs, gradients, strict=True)}
            seeds = self._take(left)
            tracking, lanes, inputs = self._start("backward")
            for slot in tracking.inputs:
                # The layers of a network add to the gradient themselves.
                is_network = getattr(self._plan.leaves[slot].type, "kind", "").endswith("mlp")
                views[slot].start_gradient(may_widen=not is_network)
            results, _ = self._traceable.pass_for("backward").code.call(lanes, inputs, seeds)
            of_lanes = [results[len(views) + number] for number in tracking.scalar_numbers]
            of_lanes = [_for_summing(lanes, x) for x in of_lanes]
            terms = [views[slot].gradient_terms for slot in tracking.inputs]
            dr.schedule(terms, of_lanes)
            found = [
                type(views[slot].data)(scattered + dense) + left.get(slot, 0)
                for slot, (scattered, dense) in zip(tracking.inputs, terms, strict=True)
            ]
            pairs = zip(tracking.scalar_numbers, of_lanes, strict=True)
            return [*found, *(type(self.scalars[number])(dr.sum(x)) for number, x in pairs)]

    def _take(self, gradients: dict[int, Any]) -> list[Any]:
        """The seeds. `gradients` is left with what belongs to the views' earlier values."""
        assert self._tracking
        seeds: list[Any] = []
        earlier = Counter(write.slot for write in self._writes if not write.axes)
        for write, place in zip(self._writes[::-1], self._places[::-1], strict=True):
            slot = write.slot
            earlier[slot] -= 1
            seed = place.read(gradients[slot]) if slot in gradients else 0
            seeds[:0] = None, None, type(self._views[slot].data)(seed)
            is_needed = earlier[slot] > 0 or slot in self._tracking.inputs
            if slot in gradients and is_needed and not write.adds:
                gradients[slot] = place.written(gradients[slot], 0)
        return seeds


def _or_zeros(view: LaunchView) -> Any:
    return dr.zeros(type(view.data), len(view.data)) if view.derivative is None else view.derivative


def _for_summing(lanes: Lanes, gradient: Any) -> Any:
    double = lanes.types[-1]
    return double(0) if gradient is None else lanes.widened(double(gradient))
