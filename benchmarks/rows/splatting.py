"""The splatting example: render, mean squared error and backward, with or without Adam.

The learning rate is zero, so that every step of every side does the same work on the same scene.
"""

import functools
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
TILE, BLOCKS = 8, (256, 128, 64)
Inputs = tuple[dict[str, np.ndarray], np.ndarray]


def inputs(side: int, at_1024: int = 100_000) -> Inputs:
    return splatting.first_guess(at_1024 * side**2 // 1024**2), pictures.landscape(side)


def ours(context: Context, data: Inputs, trains: bool = True) -> Trial:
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
        if trains:
            optimiser.step()
        else:
            dr.eval(gradients)
            dr.clear_grad(leaves)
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
    tiles, tiled = across * across, ((TILE, TILE, 1), (across, across, 1))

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
            placed = {"depths": floats(count), "boxes": ints(count, 4)}
            pairs = {name: (scene[name], unused) for name in shaping}
            module.project(**pairs, **view, splats=(splats, unused), **placed).launchRaw(
                *linear(count, block)
            )
            counted = {"boxes": placed["boxes"], "counts": ints(tiles + 1).zero_()}
            module.countSplats(**counted, tilesAcross=across).launchRaw(*linear(count, block))
            starts = torch.cumsum(counted["counts"], 0, dtype=torch.int32) - counted["counts"]
            queue = torch.empty(int(starts[-1]), dtype=torch.int64, device="cuda")
            grouped = {"queue": queue, "starts": starts}
            module.listSplats(
                **counted, **grouped, depths=placed["depths"], tilesAcross=across
            ).launchRaw(*linear(count, block))
            module.sortTiles(**grouped).launchRaw((64, 1, 1), (tiles, 1, 1))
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


def gsplat(_: Context, data: Inputs) -> Trial:
    import gsplat
    import torch

    # Its quaternions have their real part first.
    scene = data[0] | {"rotations": np.roll(data[0]["rotations"], 1, 1)}
    scene = {name: peers.to_torch(value).requires_grad_() for name, value in scene.items()}
    wanted, side = peers.to_torch(data[1]), len(data[1])
    focal, middle = side * splatting.DISTANCE / 2, side / 2
    view = peers.to_torch(np.float32([[*splatting.CAMERA, [0, 0, 0, 1]]]))
    lens = peers.to_torch(np.float32([[[focal, 0, middle], [0, focal, middle], [0, 0, 1]]]))

    def step(options: dict[str, Any]) -> dict[str, Any]:
        means, log_scales, rotations, logits, colours = scene.values()
        shapes = means, rotations, log_scales.exp(), logits.sigmoid()
        image = gsplat.rasterization(*shapes, colours, view, lens, side, side, **options)[0][0]
        loss = torch.nn.functional.mse_loss(image, wanted)
        gradients = zip(scene, torch.autograd.grad(loss, [*scene.values()]), strict=True)
        return {"image": image, "loss": loss, **{f"d_{k}": v for k, v in gradients}}

    def comparable(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return found | {"d_rotations": np.roll(found["d_rotations"].reshape(-1, 4), -1, 1).ravel()}

    # Our tiles suit this scene's small splats, so it may use that size as well as its default.
    settings = [{"packed": packed, "tile_size": n} for n in (16, TILE) for packed in (False, True)]
    return Trial(step, settings, comparable=comparable)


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
    ),
    *(
        Row(
            f"splatting_{side}",
            f"splatting, {count:,} Gaussians at {side}², forward and backward",
            targets={"gsplat": 0.9},
            sides={OURS: functools.partial(ours, trains=False), "gsplat": gsplat},
            inputs=functools.partial(inputs, at_1024=count * 1024**2 // side**2),
            size=side,
            tenth=round(side / 10**0.5),
            tolerance=5e-3,
            peer_tolerance=5e-3,
        )
        for count, side in ((100_000, 1024), (1_000_000, 2048))
    ),
]
