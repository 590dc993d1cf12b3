"""A training step of the splatting example: render, mean squared error, backward, Adam.

The learning rate is zero, so that every step of both sides does the same work on the same scene.
"""

import sys
from pathlib import Path
from typing import Any

import drjit as dr
import numpy as np
from drjit.opt import Adam

from .. import peers
from ..row import OURS, Context, Row, Source, Trial

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import pictures
import splatting

SOURCE = Source(splatting.SOURCE)
TILE, BLOCKS = 16, (256, 128, 64)
Inputs = tuple[dict[str, np.ndarray], np.ndarray]


def inputs(side: int) -> Inputs:
    return splatting.first_guess(100_000 * side**2 // 1024**2), pictures.landscape(side)


def ours(context: Context, data: Inputs) -> Trial:
    module = peers.load_ours(context, SOURCE, outputArgs=splatting.OUTPUTS)
    scene, target = data
    Tensor, side = context.ad.TensorXf, len(target)
    optimiser = Adam(lr=0, params={name: Tensor(value) for name, value in scene.items()})
    camera, wanted = Tensor(splatting.CAMERA), Tensor(target)

    def step(_: None) -> dict[str, Any]:
        leaves = dict(optimiser.items())
        image = splatting.render(module, leaves, camera, side, side)
        loss = dr.mean(dr.square(image - wanted), axis=None)
        dr.schedule(loss)
        dr.backward(loss)
        gradients = {f"d_{name}": dr.grad(leaf) for name, leaf in leaves.items()}
        optimiser.step()
        return {"image": image, "loss": loss, **gradients}

    return Trial(step)


def slangtorch(context: Context, data: Inputs) -> Trial:
    import torch

    module = peers.load_slangtorch(context.work, SOURCE)
    scene = {name: peers.to_torch(value).requires_grad_() for name, value in data[0].items()}
    wanted, camera = peers.to_torch(data[1]), peers.to_torch(splatting.CAMERA)
    optimiser = torch.optim.Adam(scene.values(), lr=0.0, fused=True)
    side, count = len(wanted), len(scene["means"])
    across = -(-side // TILE)
    view = {"camera": camera, "focal": side * splatting.DISTANCE / 2, "width": side, "height": side}
    shaping = [name for name in scene if name != "colours"]
    unused = torch.empty(1, device="cuda")
    tiled = ((TILE, TILE, 1), (across, across, 1))

    def floats(*shape: int) -> Any:
        return torch.empty(shape, device="cuda")

    def ints(*shape: int) -> Any:
        return torch.empty(shape, dtype=torch.int32, device="cuda")

    def linear(threads: int, block: int) -> tuple[tuple[int, int, int], ...]:
        return (block, 1, 1), (-(-threads // block), 1, 1)

    class Render(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, block: int, *_: Any) -> Any:
            splats, image = floats(count, 6), floats(side, side, 3)
            placed = {"depths": floats(count), "boxes": ints(count, 4), "counts": ints(count)}
            pairs = {name: (scene[name], unused) for name in shaping}
            module.project(**pairs, **view, splats=(splats, unused), **placed).launchRaw(
                *linear(count, block)
            )
            by_depth = torch.argsort(placed["depths"], stable=True).int()
            ends = torch.cumsum(placed["counts"][by_depth], 0, dtype=torch.int32)
            entries = int(ends[-1])
            listed = {"tiles": ints(entries), "owners": ints(entries)}
            module.listTiles(
                byDepth=by_depth, ends=ends, boxes=placed["boxes"], tilesAcross=across, **listed
            ).launchRaw(*linear(count, block))
            by_tile = torch.argsort(listed["tiles"], stable=True).int()
            grouped = {"queue": ints(entries), "ranges": ints(across * across, 2).zero_()}
            module.groupByTile(byTile=by_tile, **listed, **grouped).launchRaw(
                *linear(entries, block)
            )
            module.blend(
                splats=(splats, unused),
                colours=(scene["colours"], unused),
                **grouped,
                image=(image, unused),
            ).launchRaw(*tiled)
            ctx.kept = block, splats, placed, grouped
            ctx.save_for_backward(image)
            return image

        @staticmethod
        def backward(ctx: Any, seed: Any) -> tuple[Any, ...]:
            block, splats, placed, grouped = ctx.kept
            del ctx.kept
            pairs = {name: (value, torch.zeros_like(value)) for name, value in scene.items()}
            splats = (splats, torch.zeros_like(splats))
            image = (ctx.saved_tensors[0], seed.contiguous())
            module.blend.bwd(
                splats=splats, colours=pairs["colours"], **grouped, image=image
            ).launchRaw(*tiled)
            module.project.bwd(
                **{name: pairs[name] for name in shaping}, **view, splats=splats, **placed
            ).launchRaw(*linear(count, block))
            return None, *(gradient for _, gradient in pairs.values())

    def step(block: int) -> dict[str, Any]:
        optimiser.zero_grad()
        image = Render.apply(block, *scene.values())
        loss = torch.nn.functional.mse_loss(image, wanted)
        loss.backward()
        optimiser.step()
        return {"image": image, "loss": loss, **{f"d_{k}": v.grad for k, v in scene.items()}}

    return Trial(step, BLOCKS)


# A splat at the edge of being too faint is blended or not by rounding, which moves gradients.
ROWS = [
    Row(
        "splatting",
        "splatting, 100,000 Gaussians at 1024², a training step",
        targets={"slangtorch": 0.67},
        sides={OURS: ours, "slangtorch": slangtorch},
        inputs=inputs,
        size=1024,
        tenth=324,
        tolerance=5e-3,
        peer_tolerance=5e-3,
        builds=[SOURCE],
    )
]
