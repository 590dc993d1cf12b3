"""Decide whether a launch under `dr.freeze` can be traced, and fetch the code for it."""

import functools
import math
from typing import Any, NamedTuple

from ...model import abi
from ...model import signature as sig
from ...model.errors import Error
from ..devices import core
from ..functions import runtime
from ..values.dtypes import backend_of, is_texture
from ..values.foreign import is_foreign
from ..values.views import Shape
from .geometry import Sizes
from .plan import Plan

_MOST_LANES = 1 << 31


class Obstacle(Exception):
    """Why a launch has to be a real one."""


class TracedPass(NamedTuple):
    code: runtime.Code
    product: abi.Traced


class Traceable:
    """Each method raises `Obstacle` unless the launch can be traced."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._product = functools.cache(self._fetch)
        self._load = functools.cache(lambda code: runtime.load(code.encode(), f"{plan.name}()"))

    def check_arguments(self, views: list[Any], scalars: list[Any]) -> None:
        plan, declaration = self.plan, self.plan.declaration
        if shared := [x for x in plan.pass_.facts.block_features if "cudaBlockIdx" not in x]:
            raise Obstacle(f"it uses {' and '.join(shared)}")
        if plan.pass_.facts.draws:
            raise Obstacle("it uses the result of an atomic")
        if plan.has_pairs or declaration.mode != "primal":
            raise Obstacle("it is launched on (value, grad) pairs, or as .fwd or .bwd")
        if not declaration.store.specialises:
            raise Obstacle("it is from a bundle")
        if declaration.options.bounds_check == "raise":
            raise Obstacle('boundsCheck="raise" has to wait for it')
        if core.is_masked(plan.jit_backend.value):
            raise Obstacle("it is launched in an evaluated loop or branch")
        for leaf, value in zip(plan.leaves, views, strict=True):
            scalar, kind = abi.element_of(leaf.type)[0], type(value)
            if value is not None and (is_texture(kind) or not backend_of(kind)):
                raise Obstacle(f"'{leaf.name}' is not a Dr.Jit array or tensor")
            is_small = scalar.size < 4 and scalar.name not in ("half", "bool")
            is_uniform = abi.is_structured(leaf.type) and not leaf.type.raw
            if is_small or (isinstance(leaf.type, sig.Buffer) and not is_uniform):
                raise Obstacle(f"'{leaf.name}' is {leaf.type.name}")
        for leaf, value in zip(declaration.layout.scalars, scalars, strict=True):
            if not backend_of(type(value)) and is_foreign(type(value)):
                raise Obstacle(f"'{leaf.name}' is an array of another library")

    def check_sizes(self, shapes: tuple[Shape, ...], sizes: Sizes) -> None:
        plan = self.plan
        if not 0 < math.prod((*sizes[0], *sizes[1])) < _MOST_LANES:
            raise Obstacle("it is launched with no threads, or with 2^31 or more")
        for slot, (leaf, shape) in enumerate(zip(plan.leaves, shapes, strict=True)):
            if not math.prod(shape):
                raise Obstacle(f"'{leaf.name}' is empty")
            ranks = (
                ()
                if slot in plan.declaration.layout.buffers
                else plan.pass_.facts.values(slot).ranks
            )
            if any(math.prod(shape[rank:]) > 1 for rank in ranks):
                raise Obstacle(f"'{leaf.name}' has more axes than the kernel gives indices")

    def pass_for(self, mode: abi.Mode) -> TracedPass:
        if (product := self._product(mode)).obstacle:
            raise Obstacle(product.obstacle)
        if product.writes != self._product("primal").writes:
            raise Obstacle("its derivative stores to other elements than it does")
        return TracedPass(self._load(product.code), product)

    def _fetch(self, mode: abi.Mode) -> abi.Traced:
        declaration = self.plan.declaration
        try:
            return sig.from_json(declaration.store.fetch("traced_kernel", declaration.index, mode))
        except Error as error:  # a real launch may manage, and else it raises when that pass is run
            cause = str(error).partition("\n")[0]
            return abi.Traced(obstacle=f"its {mode} pass cannot be traced ({cause})")

    @property
    def limits(self) -> runtime.Code:
        return self._load(self.pass_for("primal").product.limits)
