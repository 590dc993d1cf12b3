"""All that can be decided about a call from the types of its arguments."""

from typing import Any

import drjit as dr

from ...model import abi
from ...model import signature as sig
from ...model.abi import Handle, values_of
from ...model.errors import ArgumentError
from ..devices.select import device_getter
from ..values.dtypes import DTYPES, array_type_of, array_types, backend_of, dtype_of
from ..values.foreign import is_foreign
from ..values.scalars import ScalarPacker
from ..values.views import Form, Shape, check_shape, form_of, wrapper_of
from . import geometry
from .declaration import Declaration
from .geometry import Sizes
from .memo import remember
from .outputs import SeenAs, as_shape
from .passes import Pass
from .setup import KEPT, NONE, ZEROS, Circumstances, Setup


class Plan:
    def __init__(self, declaration: Declaration, views: list[Any], scalars: list[Any]) -> None:
        self.declaration, self.name = declaration, declaration.name
        self.leaves = declaration.layout.views
        for leaf, value in zip(declaration.layout.scalars, scalars, strict=True):
            if value is None:
                raise declaration.missing(leaf.name)
        self.has_pairs = any(isinstance(view, tuple) for view in views)
        values = self.by_handle(views)
        self._choose_device([*values, *scalars])
        titles = [declaration.title(leaf) for leaf in declaration.layout.scalars]
        self.scalars = ScalarPacker(declaration.layout, scalars, titles)
        self.forms: dict[Handle, Form] = {
            handle: form_of(type(value), self.leaves[handle.slot], self.types, self._title(handle))
            for handle, value in abi.by_handle(values)
            if value is not None
        }
        self.pass_: Pass = declaration.pass_for(declaration.mode)
        self.pass_.refuse_for([handle.slot for handle in self.forms if handle.is_gradient])
        self.returned: list[int] = declaration.returned()
        self._readers = [
            (h, h.slot, form.read) for h, form in self.forms.items() if not h.is_gradient
        ]
        # The shapes of textures and weights say nothing of an output's.
        models = (s for _, s, _ in self._readers if not isinstance(self.leaves[s].type, sig.Holder))
        self.model = next(models, None)
        # But an RW texture is as large as the first texture with as many axes.
        self._first_textures: dict[int, int] = {}
        for _, slot, _ in self._readers:
            type_ = self.leaves[slot].type
            if isinstance(type_, sig.Holder) and type_.kind == "texels":
                self._first_textures.setdefault(type_.sizes[0], slot)
            elif rank := abi.texture_rank(type_):
                self._first_textures.setdefault(rank, slot)
        self._check_views(values)
        like_tensor = self.model is not None and self.forms[values_of(self.model)].is_tensor
        self.allocated = {
            slot: wrapper_of(self.leaves[slot], self.types, like_tensor)
            for slot in self.returned
            if views[slot] is None
        }
        self.roles = "".join(
            KEPT
            if h in self.forms
            else NONE
            if h.is_gradient or h.slot not in self.allocated
            else ZEROS
            for h in declaration.layout.handles
        )
        uses = self.pass_.facts.uses
        self.changing = [
            handle for handle, form in self.forms.items() if form.write and uses[handle].may_change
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
        # A buffer of structs takes the bytes of any array, and only floats can hold a gradient.
        self.without_gradients = {
            handle.slot
            for handle in self.forms
            if getattr(self.leaves[handle.slot].type, "raw", False)
            and backend_of(kind := type(values[handle]))
            and dtype_of(kind) != DTYPES["float"]
        }
        self.packs = any(form.packs for form in self.forms.values())
        self.records = self.is_ad and declaration.mode == "primal" and not self.has_pairs
        self._setups: dict[tuple[Any, ...], Setup] = {}

    def _title(self, handle: Handle) -> str:
        title = self.declaration.title(self.leaves[handle.slot])
        return title + (" and so is its gradient" if handle.is_gradient else "")

    def by_handle(self, views: list[Any]) -> list[Any]:
        """The Python object for each view's values and gradient, or None."""
        values: list[Any] = []
        for leaf, view in zip(self.leaves, views, strict=True):
            if not isinstance(view, tuple):
                values += view, None
            elif len(view) in (1, 2) and (
                leaf.differentiable or getattr(leaf.type, "differentiable", False)
            ):
                if view[0] is None:
                    raise ArgumentError(
                        f"{self.declaration.title(leaf)}, but the value of its (value, grad) pair "
                        "is None. Pass an array."
                    )
                values += (*view, None)[:2]
            else:
                raise ArgumentError(
                    f"{self.declaration.title(leaf)}, but got a tuple of {len(view)}. Only a "
                    "DiffTensorView or a buffer of floats takes one, as (value, grad)."
                )
        return values

    def _choose_device(self, values: list[Any]) -> None:
        names = [leaf.name for leaf in self.leaves for _ in range(2)]
        names += [leaf.name for leaf in self.declaration.layout.scalars]
        found = {backend_of(type(value)): name for name, value in zip(names, values, strict=True)}
        found.pop(None, None)
        wanted = self.declaration.options.backend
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
        for handle in map(values_of, range(len(self.leaves))):
            if values[handle] is not None:
                form_of(type(values[handle]), self.leaves[handle.slot], None, self._title(handle))
        facts = self.declaration.pass_for("primal").facts
        outputs = self.declaration.outputs.returned(self.declaration.layout, facts)
        for slot, leaf in enumerate(self.leaves):
            if values[values_of(slot)] is None and slot not in outputs:
                raise self.declaration.missing(leaf.name)

    def _check_views(self, values: list[Any]) -> None:
        facts, options = self.pass_.facts, self.declaration.outputs
        for slot, leaf in enumerate(self.leaves):
            if values[values_of(slot)] is not None:
                continue
            if slot not in self.returned:
                advice = "To have it allocated, name it in outputArgs." * facts.values(slot).written
                raise self.declaration.missing(leaf.name, advice)
            if not DTYPES[abi.element_of(leaf.type)[0].name].suffix:
                raise ArgumentError(
                    f"{self._title(values_of(slot))}, and Dr.Jit has no such array to return."
                )
            has_model = (
                self.model is not None or abi.texture_rank(leaf.type) in self._first_textures
            )
            if not has_model and leaf.name not in (*options.shapes, *options.allocators):
                raise self.declaration.missing(
                    leaf.name, "Pass it, or give its shape in outputShapes or hostAlloc."
                )
        for handle, form in self.forms.items():
            if facts.uses[handle].written and not form.write:
                raise ArgumentError(
                    f"{self._title(handle)}, and the kernel writes to it, but NumPy and DLPack "
                    "arrays are read-only. Pass a Dr.Jit array."
                )

    def read(
        self, views: list[Any], arguments: dict[str, Any]
    ) -> tuple[dict[Handle, Any], tuple[Shape, ...]]:
        """The flat arrays by handle, and the shapes of all views."""
        arrays, shapes = {}, views.copy()
        values = self.by_handle(views)[::2] if self.has_pairs else views
        for handle, slot, read in self._readers:
            arrays[handle], shapes[slot] = read(values[slot])
        for slot in self.allocated:
            shapes[slot] = self._output_shape(slot, shapes, arguments)
        if self.has_pairs:
            self._read_gradients(self.by_handle(views), arrays, shapes)
        return arrays, tuple(shapes)

    def _read_gradients(
        self, values: list[Any], arrays: dict[Handle, Any], shapes: list[Shape]
    ) -> None:
        for handle in self.forms.keys() - arrays.keys():
            arrays[handle], shape = self.forms[handle].read(values[handle])
            if shape != shapes[handle.slot]:
                raise ArgumentError(
                    f"{self._title(values_of(handle.slot))}, of shape {shapes[handle.slot]}, but "
                    f"its gradient has shape {shape}."
                )

    def _output_shape(self, slot: int, shapes: list[Shape], arguments: dict[str, Any]) -> Shape:
        if self.declaration.outputs.has_shapes:
            options, name = self.declaration.outputs, self.leaves[slot].name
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
        if (rank := abi.texture_rank(self.leaves[slot].type)) in self._first_textures:
            return shapes[self._first_textures[rank]][:3][-rank:]  # without a texture's channels
        assert self.model is not None
        return shapes[self.model]

    def setup(self, shapes: tuple[Shape, ...], sizes: Sizes, taped: bool = False) -> Setup:
        key = self.device(), shapes, sizes, taped
        if (setup := self._setups.get(key)) is None:
            self.check_sizes(shapes, sizes)
            indirect = bool(self.scalars.indirect)
            given = Circumstances(key[0], self.types, self.roles, shapes, sizes, indirect, taped)
            setup = remember(self._setups, key, Setup(self.pass_, given))
        return setup

    def check_sizes(self, shapes: tuple[Shape, ...], sizes: Sizes) -> None:
        for slot, shape in enumerate(shapes):
            type_, title = self.leaves[slot].type, self._title(values_of(slot))
            check_shape(shape, abi.element_of(type_)[1], title)
            if abi.texture_rank(type_) not in (0, len(shape)):
                raise ArgumentError(
                    f"{title}, but would be allocated with shape {shape}. Pass it, or give its "
                    "shape without the channels in outputShapes."
                )
        geometry.check(*sizes[:2], self.name)
        geometry.check_group(sizes[0], self.declaration.kernel)
        geometry.check_warps(sizes[0], self.pass_.facts, self.name)
