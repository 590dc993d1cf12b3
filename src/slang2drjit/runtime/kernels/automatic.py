"""The sizes of an `autoLaunch`: those that `tune` found, or else a good guess."""

from typing import Any

from ...model import abi
from ...model import signature as sig
from ..devices.base import Triple
from ..values.views import Shape
from . import geometry
from .geometry import Sizes
from .memo import remember
from .plan import Plan


def automatic_sizes(total: Any, plan: Plan, shapes: tuple[Shape, ...]) -> Sizes:
    if total is not None and type(total) is not int:
        total = geometry.total_size(total, plan.name)
    key, known = (plan, plan.device(), total, shapes), plan.declaration.automatic_sizes
    if (sizes := known.get(key)) is None:
        total = total_size(plan, total, shapes)
        sizes = default_sizes(plan, total)
        if tuned := plan.declaration.store.recall(tuning_key(plan, total, shapes)):
            sizes = sig.from_json(tuned)
        remember(known, key, sizes)
    return sizes


def default_sizes(plan: Plan, total: Triple) -> Sizes:
    if shader := plan.declaration.kernel.shader:
        return geometry.covering(shader.threads, total, plan.name)
    return geometry.automatic(total, plan.pass_.primal, plan.name, not plan.device().waits)


def total_size(plan: Plan, total: Any, shapes: tuple[Shape, ...]) -> Triple:
    textures = {shapes[s] for s in plan.returned if abi.texture_rank(plan.leaves[s].type)}
    if total is None and len(textures) == 1:
        total = min(textures)[::-1]
    if total is None:
        slots = [*([] if plan.model is None else [plan.model]), *plan.returned]
        total = geometry.whole_size({plan.leaves[s].name: shapes[s] for s in slots}, plan.name)
    return geometry.total_size(total, plan.name)


def tuning_key(plan: Plan, total: Triple, shapes: tuple[Shape, ...]) -> tuple[Any, ...]:
    return plan.declaration.index, plan.declaration.mode, plan.device().name, total, shapes
