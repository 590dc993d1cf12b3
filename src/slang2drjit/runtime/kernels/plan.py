"""All that can be decided about a call from the types of its arguments, and the call itself."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import drjit as dr

from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError
from ..devices import core
from ..devices.base import Triple
from ..devices.select import device_getter
from ..values.dtypes import DTYPES, array_type_of, array_types, backend_of
from ..values.foreign import is_foreign
from ..values.scalars import ScalarPacker
from ..values.views import FLAT, Form, Shape, check_shape, form_of, wrapper_of
from . import autodiff, geometry
from .aliases import Aliases
from .geometry import Sizes
from .memo import remember
from .outputs import SeenAs, as_shape
from .passes import Pass
from .setup import KEPT, NONE, ZEROS, Request, Setup
from .shortcut import Shortcut
from .tracking import Tracking, warn_beside_pairs

if TYPE_CHECKING:
    from .overload import Overload

SizeRule = Sizes | Callable[["Plan", tuple[Shape, ...]], Sizes]


class Plan:
    def __init__(self, overload: "Overload", views: list[Any], scalars: list[Any]) -> None:
        self.overload, self.name = overload, overload.name
        self.leaves = overload.layout.views
        for leaf, value in zip(overload.layout.scalars, scalars, strict=True):
            if value is None:
                raise overload.missing(leaf.name)
        self.has_pairs = any(isinstance(view, tuple) for view in views)
        values = self.by_handle(views)
        self._choose_device([*values, *scalars])
        titles = [overload.title(leaf) for leaf in overload.layout.scalars]
        self.scalars = ScalarPacker(overload.layout, scalars, titles)
        self.forms: dict[int, Form] = {
            handle: form_of(type(value), self.leaves[handle // 2], self.types, self._title(handle))
            for handle, value in enumerate(values)
            if value is not None
        }
        self.pass_: Pass = overload.pass_for(overload.mode)
        self.pass_.refuse_for([handle // 2 for handle in self.forms if handle % 2])
        self.returned: list[int] = overload.outputs.returned(overload.layout, self.pass_.primal)
        self._readers = [(h, h // 2, form.read) for h, form in self.forms.items() if h % 2 == 0]
        self._has_shape_options = bool(overload.outputs.allocators or overload.outputs.shapes)
        # The shapes of textures and weights say nothing of an output's.
        models = (s for _, s, _ in self._readers if not isinstance(self.leaves[s].type, sig.Holder))
        self._model = next(models, None)
        self._check_views(values)
        like_tensor = self._model is not None and self.forms[2 * self._model].is_tensor
        self._allocated = {
            slot: wrapper_of(self.leaves[slot], self.types, like_tensor)
            for slot in self.returned
            if views[slot] is None
        }
        self.roles = "".join(
            KEPT if h in self.forms else ZEROS if h % 2 == 0 and h // 2 in self._allocated else NONE
            for h in range(2 * overload.layout.slots)
        )
        uses = self.pass_.facts.uses
        self.changing = [
            handle
            for handle, form in self.forms.items()
            if form.write and (uses[handle].written or uses[handle].does(abi.ADDRESS))
        ]
        # Dr.Jit shares the memory of a dense DLPack array on the GPU. NumPy's is on the host.
        self.borrowed = [
            handle
            for handle in self.forms
            if self.jit_backend == dr.JitBackend.CUDA
            and not backend_of(kind := type(values[handle]))
            and is_foreign(kind)
            and kind.__module__ != "numpy"
        ]
        self._may_alias = len(self.changing) > 1
        self.packs = any(form.packs for form in self.forms.values())
        self.records = self.is_ad and overload.mode == "primal" and not self.has_pairs
        is_flat = all(form is FLAT for form in self.forms.values()) and not self.has_pairs
        # The shortcut has the scalars as they were at the call, and an array can change since.
        are_numbers = not self.scalars.indirect and not any(is_foreign(type(v)) for v in scalars)
        gives_flat = not self._has_shape_options and all(
            abi.element_of(self.leaves[slot].type)[1] == 1 for slot in self._allocated
        )
        is_simple = is_flat and are_numbers and (gives_flat or not self._allocated)
        self.shortcut = Shortcut(self) if is_simple and len(self.returned) == 1 else None
        # Items taken from a flat array, a tensor or NumPy are copies, made at the call.
        self.has_array_items = any(
            leaf.name.endswith("]") and (backend_of(type(value)) or hasattr(value, "dtype"))
            for leaf, value in zip(overload.layout.scalars, scalars, strict=True)
        )
        self.automatic_sizes: dict[tuple[Any, ...], Sizes] = {}
        self._setups: dict[tuple[Any, ...], Setup] = {}
        self.trackings: dict[tuple[bool, ...], Tracking] = {}

    def _title(self, handle: int) -> str:
        title = self.overload.title(self.leaves[handle // 2])
        return title + (" and so is its gradient" if handle % 2 else "")

    def by_handle(self, views: list[Any]) -> list[Any]:
        """The Python object for each view's values and gradient, or None."""
        values: list[Any] = []
        for leaf, view in zip(self.leaves, views, strict=True):
            if not isinstance(view, tuple):
                values += view, None
            elif getattr(leaf.type, "differentiable", False) and len(view) in (1, 2):
                if view[0] is None:
                    raise ArgumentError(
                        f"{self.overload.title(leaf)}, but the value of its (value, grad) pair is "
                        "None. Pass an array."
                    )
                values += (*view, None)[:2]
            else:
                raise ArgumentError(
                    f"{self.overload.title(leaf)}, but got a tuple of {len(view)}. Only a "
                    "DiffTensorView takes one, as (value, grad)."
                )
        return values

    def _choose_device(self, values: list[Any]) -> None:
        names = [leaf.name for leaf in self.leaves for _ in range(2)]
        names += [leaf.name for leaf in self.overload.layout.scalars]
        found = {backend_of(type(value)): name for name, value in zip(names, values, strict=True)}
        found.pop(None, None)
        wanted = self.overload.options.backend
        if len(found) > 1:
            raise ArgumentError(
                f"{self.name}(): '{found['cuda']}' is on the GPU (drjit.cuda), but "
                f"'{found['llvm']}' is on the CPU (drjit.llvm). Convert one of them."
            )
        backend = next(iter(found), wanted)
        if wanted not in (None, backend):
            raise ArgumentError(
                f"{self.name}(): '{found[backend]}' is a drjit.{backend} array, but the module was "
                f'loaded with backend="{wanted}".'
            )
        if backend is None:
            self._check_without_device(values)
            raise ArgumentError(
                f"{self.name}(): no argument is a Dr.Jit array, so none chooses the device. Pass "
                'one, or load the module with backend="cuda" or "llvm".'
            )
        self.device = device_getter(backend)
        self.jit_backend = self.device().backend
        kinds = [array_type_of(type(value)) for value in values]
        self.is_ad = any(backend_of(kind) and dr.is_diff_v(kind) for kind in kinds)
        self.types = array_types(backend, self.is_ad)

    def _check_without_device(self, values: list[Any]) -> None:
        """A wrong or missing view is the likelier mistake, so it is named first."""
        for handle in range(0, 2 * len(self.leaves), 2):
            if values[handle] is not None:
                form_of(type(values[handle]), self.leaves[handle // 2], None, self._title(handle))
        facts = self.overload.pass_for("primal").facts
        outputs = self.overload.outputs.returned(self.overload.layout, facts)
        for slot, leaf in enumerate(self.leaves):
            if values[2 * slot] is None and slot not in outputs:
                raise self.overload.missing(leaf.name)

    def _check_views(self, values: list[Any]) -> None:
        uses, options = self.pass_.facts.uses, self.overload.outputs
        for slot, leaf in enumerate(self.leaves):
            if values[2 * slot] is not None:
                continue
            if slot not in self.returned:
                advice = "To have it allocated, name it in outputArgs." * uses[2 * slot].written
                raise self.overload.missing(leaf.name, advice)
            if not DTYPES[abi.element_of(leaf.type)[0].name].suffix:
                raise ArgumentError(
                    f"{self._title(2 * slot)}, and Dr.Jit has no such array to return."
                )
            if self._model is None and leaf.name not in (*options.shapes, *options.allocators):
                raise self.overload.missing(
                    leaf.name, "Pass it, or give its shape in outputShapes or hostAlloc."
                )
        for handle, form in self.forms.items():
            if uses[handle].written and not form.write:
                raise ArgumentError(
                    f"{self._title(handle)}, and the kernel writes to it, but NumPy and DLPack "
                    "arrays are read-only. Pass a Dr.Jit array."
                )

    def read(
        self, views: list[Any], arguments: dict[str, Any]
    ) -> tuple[dict[int, Any], tuple[Shape, ...]]:
        """The flat arrays by handle, and the shapes of all views."""
        arrays, shapes = {}, views.copy()
        values = self.by_handle(views)[::2] if self.has_pairs else views
        for handle, slot, read in self._readers:
            arrays[handle], shapes[slot] = read(values[slot])
        for slot in self._allocated:
            shapes[slot] = self._output_shape(slot, shapes, arguments)
        if self.has_pairs:
            self._read_gradients(self.by_handle(views), arrays, shapes)
        return arrays, tuple(shapes)

    def _read_gradients(
        self, values: list[Any], arrays: dict[int, Any], shapes: list[Shape]
    ) -> None:
        for handle in self.forms.keys() - arrays.keys():
            arrays[handle], shape = self.forms[handle].read(values[handle])
            if shape != shapes[handle // 2]:
                raise ArgumentError(
                    f"{self._title(handle - 1)}, of shape {shapes[handle // 2]}, but its "
                    f"gradient has shape {shape}."
                )

    def _output_shape(self, slot: int, shapes: list[Shape], arguments: dict[str, Any]) -> Shape:
        if self._has_shape_options:
            options, name = self.overload.outputs, self.leaves[slot].name
            if name in options.allocators:
                function, wanted = options.allocators[name]
                inputs = {key: arguments[key] for key in wanted if arguments.get(key) is not None}
                for _, other, _ in self._readers:
                    key = self.leaves[other].name
                    if key in inputs and getattr(inputs[key], "shape", None) != shapes[other]:
                        inputs[key] = SeenAs(inputs[key], shapes[other])
                title = f"{self.name}(): the shape of '{name}' from hostAlloc"
                try:
                    shape = function(**inputs)
                except Exception as error:
                    raise ArgumentError(f"{title} could not be found: {error!r}") from error
                return as_shape(shape, title)
            if name in options.shapes:
                return options.shapes[name]
        assert self._model is not None
        return shapes[self._model]

    def automatic(self, total: Any, shapes: tuple[Shape, ...]) -> Sizes:
        if total is not None and type(total) is not int:
            total = geometry.total_size(total, self.name)
        key = self.device(), total, shapes
        if (sizes := self.automatic_sizes.get(key)) is None:
            total = self.total_size(total, shapes)
            sizes = geometry.automatic(total, self.pass_.primal, self.name, not key[0].waits)
            if tuned := self.overload.store.recall(self.tuning_key(total, shapes)):
                sizes = sig.from_json(tuned)
            remember(self.automatic_sizes, key, sizes)
        return sizes

    def total_size(self, total: Any, shapes: tuple[Shape, ...]) -> Triple:
        if total is None:
            slots = [*([] if self._model is None else [self._model]), *self.returned]
            total = geometry.whole_size({self.leaves[s].name: shapes[s] for s in slots}, self.name)
        return geometry.total_size(total, self.name)

    def tuning_key(self, total: Triple, shapes: tuple[Shape, ...]) -> tuple[Any, ...]:
        return self.overload.index, self.overload.mode, self.device().name, total, shapes

    def setup(self, shapes: tuple[Shape, ...], sizes: Sizes, taped: bool = False) -> Setup:
        key = self.device(), shapes, sizes, taped
        if (setup := self._setups.get(key)) is None:
            self._check_sizes(shapes, sizes)
            indirect = bool(self.scalars.indirect)
            request = Request(key[0], self.types, self.roles, shapes, sizes, indirect, taped)
            setup = remember(self._setups, key, Setup(self.pass_, request))
        return setup

    def _check_sizes(self, shapes: tuple[Shape, ...], sizes: Sizes) -> None:
        for slot, shape in enumerate(shapes):
            check_shape(shape, abi.element_of(self.leaves[slot].type)[1], self._title(2 * slot))
        geometry.check(*sizes[:2], self.name)
        geometry.check_warps(sizes[0], self.pass_.facts, self.name)

    def rehearse(self, views: list[Any], scalars: list[Any], sizes: SizeRule) -> None:
        """Raise what a launch would before it runs the kernel."""
        arrays, shapes = self.read(views, {})
        if self._may_alias:
            Aliases.among(self, views, arrays)
        self.scalars.arrays(scalars)
        sizes = sizes if isinstance(sizes, tuple) else sizes(self, shapes)
        if self.records and self.pass_.facts.draws:
            self._check_sizes(shapes, sizes)  # which build it needs is not known yet
        else:
            self.setup(shapes, sizes)

    def launch(
        self,
        views: list[Any],
        scalars: list[Any],
        arguments: dict[str, Any],
        sizes: SizeRule,
    ) -> Any:
        """This runs on every launch, so it spends few calls on the usual one."""
        core.leave_recordings(self.jit_backend, self.name)
        arrays, shapes = self.read(views, arguments)
        aliases = Aliases.among(self, views, arrays) if self._may_alias else None
        if not isinstance(sizes, tuple):
            sizes = sizes(self, shapes)
        indirect = self.scalars.arrays(scalars) if self.scalars.indirect else []
        results = {}
        for handle, array in arrays.items():
            results[handle] = core.untracked(array)
        packed, held = self.pack(scalars, indirect) if scalars else (b"", indirect)
        if self.records and dr.grad_enabled(*arrays.values(), *indirect):
            tracking = Tracking.of(self, arrays, indirect)
            tracking.warn(arrays, views)
            if self.shortcut and tracking.is_routine:
                self.shortcut.learn(views, sizes, self.setup(shapes, sizes), tracking)
            setup = autodiff.launch(
                tracking, arrays, indirect, results, packed, held, shapes, sizes
            )
        else:
            if self.has_pairs and self.overload.mode == "primal":
                warn_beside_pairs(self, arrays, views)
            setup = self.setup(shapes, sizes)
            setup.run(results, packed)
            if self.shortcut:
                self.shortcut.learn(views, sizes, setup, None)
        for handle in aliases.to_write_back(setup.changed, results) if aliases else setup.changed:
            before, after = arrays[handle], results[handle]
            if after.index != before.index or before.index_ad or after.index_ad or self.packs:
                self._write_back(handle, self.by_handle(views)[handle], before, after)
        outputs = []
        for slot in self.returned:
            if (view := views[slot]) is None:
                outputs.append(self._allocated[slot](results[2 * slot], shapes[slot]))
            else:
                outputs.append(view[0] if isinstance(view, tuple) else view)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def pack(self, scalars: list[Any], indirect: list[Any]) -> tuple[bytes, list[Any]]:
        """The scalars' bytes, and the arrays that must live as long as those are used."""
        if not indirect:
            return self.scalars.pack(scalars), indirect
        indirect = list(map(core.untracked, indirect))
        dr.make_opaque(indirect)
        return self.scalars.pack(scalars, list(map(core.address, indirect))), indirect

    def _write_back(self, handle: int, value: Any, before: Any, after: Any) -> None:
        # A write that AD does not see leaves the array's place in the graph as it is.
        seen = self.records and (self.pass_.facts.uses[handle].written or after.index_ad)
        if write := self.forms[handle].write:
            write(value, dr.replace_grad(after, before) if before.index_ad and not seen else after)
