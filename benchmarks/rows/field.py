"""A 32-64-64-3 network with ReLUs at 2^20 samples, alone and behind a hash grid.

A step is the mean squared error and its gradient. Every side holds its inputs and parameters as
floats, and multiplies in half. The biases are zero, since tiny-cuda-nn has none.
"""

import functools
import itertools
from typing import Any, NamedTuple

import drjit as dr
import numpy as np
from drjit import nn

from .. import peers
from ..row import OURS, SLANG, Context, Row, Side, Source, Trial

SIZES = (32, 64, 64, 3)
LEVELS, FEATURES, TABLE, COARSEST, GROWTH = 16, 2, 1 << 19, 16, 1.5
NETWORK = {"otype": "FullyFusedMLP", "activation": "ReLU", "n_neurons": 64, "n_hidden_layers": 2}
GRID = {"otype": "HashGrid", "n_levels": LEVELS, "n_features_per_level": FEATURES}
GRID |= {"log2_hashmap_size": 19, "base_resolution": COARSEST, "per_level_scale": GROWTH}
LOSS_SCALE = 256  # keeps the peers' gradients within the range of a half


class Data(NamedTuple):
    matrices: list[np.ndarray]
    # Each library lays out its grid in its own way. With one value for each level and feature,
    # they all compute the same function, yet touch the same memory as with any other table.
    features: np.ndarray | None
    x: np.ndarray  # samples are rows
    target: np.ndarray


def inputs(count: int, has_grid: bool) -> Data:
    rng = np.random.default_rng(0)

    def halves(spread: float, *shape: int) -> np.ndarray:
        return (rng.standard_normal(shape, np.float32) * spread).astype(np.float16).astype("f")

    matrices = [halves(i**-0.5, o, i) for i, o in itertools.pairwise(SIZES)]
    features = halves(1, LEVELS, FEATURES) if has_grid else None
    x = rng.random((count, 3), np.float32) if has_grid else halves(1, count, SIZES[0])
    return Data(matrices, features, x, np.sin(3 * x[:, :3]))


def reference(_: Context, data: Data) -> dict[str, Any]:
    values = [np.float64(data.x if data.features is None else data.features.reshape(1, -1))]
    for matrix in data.matrices:
        values.append(np.maximum(y := values[-1] @ matrix.T, 0))
    error = y - data.target
    d, gradients = 2 * error / error.size, []
    d = d if data.features is None else d.sum(0, keepdims=True)
    for matrix, before in zip(data.matrices[::-1], values[-2::-1], strict=True):
        gradients.insert(0, (d.T @ before).ravel())
        d = (by_input := d @ matrix) * (before > 0)
    found = {"loss": np.array([np.mean(error**2)]), "gradient": np.concatenate(gradients)}
    return found if data.features is None else found | {"by_level": by_input}


def ours(context: Context, data: Data, one_kernel: bool = False) -> Trial:
    ad, count = context.ad, len(data.x)
    shapes = {kernel: {"y": (3, count)} for kernel in ("onRows", "onFeatures", "onGrid")}
    shapes["encode"] = {"features": (LEVELS, FEATURES, count)}
    module = peers.load_ours(context, Source(SLANG / "field.slang"), outputShapes=shapes)
    layers = [(matrix.ravel(), np.zeros(len(matrix), "f")) for matrix in data.matrices]
    leaves = {"network": ad.Float(np.concatenate(sum(layers, ())))}
    is_matrix = np.concatenate([np.arange(len(m) + len(b)) < len(m) for m, b in layers])
    if data.features is not None:
        leaves["grid"] = ad.Float(data.features.repeat(TABLE, 0).ravel())
    x, target = ad.TensorXf(data.x), ad.TensorXf(data.target.T.copy())
    dr.enable_grad(leaves)

    def bind() -> Any:
        if data.features is None:
            return module.onRows(**leaves, x=x)
        if one_kernel:
            return module.onGrid(**leaves, x=x)
        call = module.encode(grid=leaves["grid"], x=x)
        features = call.launchTotal((256, 1, 1), (count, LEVELS, 1))
        return module.onFeatures(network=leaves["network"], features=features)

    def step(block: int) -> dict[str, Any]:
        dr.clear_grad(leaves)
        y = bind().launchTotal((block, 1, 1), (count, 1, 1))
        dr.backward(loss := dr.mean(dr.square(y - target), axis=None))
        found = {"loss": loss, **{name: dr.grad(leaf) for name, leaf in leaves.items()}}
        dr.eval(found)
        return found

    def comparable(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if "grid" in found:
            found["by_level"] = np.float64(found["grid"]).reshape(LEVELS, -1, 2).sum(1).ravel()
        return found | {"gradient": found["network"][is_matrix]}

    return Trial(step, (256, 128), comparable=comparable)


def tiny_model(has_grid: bool, fused: bool = True) -> Any:
    import tinycudann

    if has_grid:
        model = tinycudann.NetworkWithInputEncoding(3, SIZES[-1], GRID, NETWORK)
    else:
        model = tinycudann.Network(SIZES[0], SIZES[-1], NETWORK)
    model.jit_fusion = fused
    return model


def tiny(fused: bool) -> Side:
    def make(_: Context, data: Data) -> Trial:
        import torch

        model = tiny_model(data.features is not None, fused)
        *hidden, last = data.matrices
        parts = [matrix.ravel() for matrix in (*hidden, np.pad(last, ((0, 13), (0, 0))))]
        for level, features in enumerate(() if data.features is None else data.features):
            corners = int(np.ceil(COARSEST * GROWTH**level - 1) + 1) ** 3
            parts.append(np.tile(features, min(-(-corners // 8) * 8, TABLE)))
        model.params.data.copy_(peers.to_torch(np.concatenate(parts)))
        x, target = peers.to_torch(data.x), peers.to_torch(data.target)

        def step(_: None) -> dict[str, Any]:
            model.params.grad = None
            loss = torch.nn.functional.mse_loss(model(x).float(), target)
            (loss * LOSS_SCALE).backward()
            if model.jit_fusion != fused:
                raise RuntimeError("tiny-cuda-nn has turned its JIT fusion off")
            return {"loss": loss}

        return Trial(step)

    return make


def by_drjit(context: Context, data: Data) -> Trial:
    ad, (first, second, last) = context.ad, (nn.Linear(*p) for p in itertools.pairwise(SIZES))
    net = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last).alloc(ad.TensorXf16, SIZES[0])
    for k, matrix in enumerate(data.matrices):
        net[f"layers.{2 * k}.weights"] = ad.TensorXf16(matrix)
        net[f"layers.{2 * k}.bias"] = dr.zeros(ad.TensorXf16, len(matrix))
    net = nn.pack(net, layout="training")
    leaves, encode = [*net.values()], ad.ArrayXf16
    x, target = ad.ArrayXf(data.x.T.copy()), ad.ArrayXf(data.target.T.copy())
    if data.features is not None:
        encode = nn.HashGridEncoding(
            ad.Float16,
            3,
            n_levels=LEVELS,
            n_features_per_level=FEATURES,
            hashmap_size=TABLE,
            base_resolution=COARSEST,
            per_level_scale=GROWTH,
        )
        rows = np.diff([encode.level_offset(level) for level in range(LEVELS + 1)])
        encode.set_params(ad.Float16(data.features.repeat(rows, 0).ravel().astype(np.float16)))
        leaves.append(encode.params)
    dr.enable_grad(leaves)

    def step(_: None) -> dict[str, Any]:
        dr.clear_grad(leaves)
        error = ad.ArrayXf(ad.ArrayXf16(net(nn.CoopVec(encode(x))))) - target
        loss = dr.mean(dr.squared_norm(error)) / SIZES[-1]
        dr.backward(loss * LOSS_SCALE)
        dr.eval(loss, dr.grad(leaves))
        return {"loss": loss}

    return Trial(step)


ROWS = [
    Row(
        name,
        f"{title}, 2^20 samples, forward and backward",
        targets={"tinycudann": target},
        sides={
            OURS: ours,
            **more,
            "tinycudann": tiny(fused=True),
            "tinycudann/unfused": tiny(fused=False),
            "drjit": by_drjit,
        },
        inputs=functools.partial(inputs, has_grid=name == "field_grid"),
        size=1 << 20,
        tenth=(1 << 20) // 10,
        reference=reference,
        tolerance=1e-2,
        peer_tolerance=1e-2,
    )
    for name, title, target, more in (
        ("field", "32-64-64-3 MLP", 0.9, {}),
        (
            "field_grid",
            "32-64-64-3 MLP behind a hash grid",
            1,
            {f"{OURS}/one kernel": functools.partial(ours, one_kernel=True)},
        ),
    )
]
