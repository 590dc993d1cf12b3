"""Train a 16-32-32-16 network with ReLUs on 2^20 samples, which every side holds as halves."""

import functools
import itertools
from typing import Any, NamedTuple

import drjit as dr
import numpy as np
from drjit import nn
from drjit.opt import Adam

from .. import peers
from ..row import OURS, SLANG, Context, Row, Side, Source, Trial

SIZES = (16, 32, 32, 16)
RATE = 1e-12  # Adam does all its work, yet the results of every step can be compared
LOSS_SCALE = 256  # keeps the peers' gradients within the range of a half


class Data(NamedTuple):
    layers: list[tuple[np.ndarray, np.ndarray]]
    x: np.ndarray  # samples are columns
    target: np.ndarray


@functools.lru_cache(maxsize=1)
def inputs(count: int) -> Data:
    rng = np.random.default_rng(0)
    layers = [
        tuple(rng.normal(0, i**-0.5, shape).astype(np.float16) for shape in ((o, i), o))
        for i, o in itertools.pairwise(SIZES)
    ]
    x = rng.standard_normal((SIZES[0], count), np.float32)
    return Data(layers, x.astype(np.float16), np.sin(x).astype(np.float16))


def reference(_: Context, data: Data) -> dict[str, Any]:
    values = [data.x.astype(np.float64)]
    for matrix, bias in data.layers:
        y = matrix.astype(np.float64) @ values[-1] + bias[:, None]
        values.append(np.maximum(y, 0))
    error = y - data.target
    d, gradients = 2 * error / error.size, []
    for (matrix, _), before in zip(data.layers[::-1], values[-2::-1], strict=True):
        gradients = [(d @ before.T).ravel(), d.sum(1), *gradients]
        d = matrix.T.astype(np.float64) @ d * (before > 0)
    return {"loss": np.array([np.mean(error**2)]), "gradient": np.concatenate(gradients)}


def ours(defines: dict[str, Any], whole_step: bool, blocks: tuple[int, ...]) -> Side:
    def make(context: Context, data: Data) -> Trial:
        ad, count = context.ad, data.x.shape[1]
        source = Source(SLANG / "mlp.slang", tuple(({"STOCK": 0} | defines).items()))
        module = peers.load_ours(context, source, outputShapes={"errors": {"output": count}})
        flat = np.concatenate([part.ravel() for layer in data.layers for part in layer])
        optimiser = Adam(lr=RATE, params={"weights": ad.Float(flat.astype(np.float32))})
        x, target = ad.TensorXf16(data.x), ad.TensorXf16(data.target)

        def forward(block: int) -> Any:
            call = module.errors(net=optimiser["weights"], x=x, target=target)
            return dr.mean(call.launchRaw((block, 1, 1), (-(-count // block), 1, 1)).array)

        def backward(loss: Any) -> dict[str, Any]:
            dr.clear_grad(optimiser["weights"])
            dr.backward(loss)
            return {"gradient": dr.grad(optimiser["weights"])}

        def step(block: int) -> dict[str, Any]:
            dr.backward(loss := forward(block))
            gradient = dr.grad(optimiser["weights"])
            dr.schedule(loss)
            optimiser.step()
            return {"loss": loss, "gradient": gradient}

        return Trial(step, blocks) if whole_step else Trial(backward, blocks, forward)

    return make


def by_drjit(cooperative: bool) -> Side:
    """Cooperative vectors fuse the network into one kernel. Tensors take a product for a layer."""

    def make(context: Context, data: Data) -> Trial:
        ad, (first, second, last) = context.ad, (nn.Linear(*p) for p in itertools.pairwise(SIZES))
        net = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last).alloc(ad.TensorXf16, 16)
        for k, (matrix, bias) in enumerate(data.layers):
            net[f"layers.{2 * k}.weights"] = ad.TensorXf16(matrix)
            net[f"layers.{2 * k}.bias"] = ad.TensorXf16(bias)
        net = nn.pack(net, layout="training") if cooperative else net
        optimiser = Adam(lr=RATE)
        optimiser.update(net)
        kind = ad.ArrayXf16 if cooperative else ad.TensorXf16
        x, target = kind(data.x), kind(data.target)
        dr.eval(x, target)

        def step(_: None) -> dict[str, Any]:
            net.update(optimiser)
            if cooperative:
                error = ad.ArrayXf(kind(net(nn.CoopVec(x))) - target)
                loss = dr.mean(dr.squared_norm(error)) / SIZES[-1]
            else:
                loss = dr.mean(dr.square(ad.Float((net(x) - target).array)))
            dr.backward(loss * LOSS_SCALE)
            dr.schedule(loss)
            optimiser.step()
            return {"loss": loss}

        return Trial(step)

    return make


def by_torch(compiled: bool) -> Side:
    def make(_: Context, data: Data) -> Trial:
        import torch
        from torch.nn.functional import linear, mse_loss

        layers = [[peers.to_torch(p).requires_grad_() for p in layer] for layer in data.layers]
        optimiser = torch.optim.Adam(itertools.chain(*layers), lr=RATE, fused=True)
        x, target = (peers.to_torch(np.ascontiguousarray(a.T)) for a in (data.x, data.target))

        def error(x: Any, target: Any) -> Any:
            for layer in layers[:-1]:
                x = linear(x, *layer).relu_()
            return mse_loss(linear(x, *layers[-1]), target)

        measure = torch.compile(error) if compiled else error

        def step(_: None) -> dict[str, Any]:
            optimiser.zero_grad()
            loss = measure(x, target)
            (loss * LOSS_SCALE).backward()
            optimiser.step()
            return {"loss": loss}

        return Trial(step)

    return make


HALF, FLOAT = {"NETWORK": "HalfMLP"}, {"NETWORK": "MLP"}
shared = {"inputs": inputs, "size": 1 << 20, "reference": reference}
ROWS = [
    Row(
        "mlp",
        "16-32-32-16 MLP, 2^20 samples, a step of Adam",
        targets={"torch": 1, "drjit": 1, "drjit/tensors": 1},
        sides={
            OURS: ours(HALF, True, (256, 128, 512)),
            f"{OURS}/float": ours(FLOAT, True, (128, 256)),
            "torch": by_torch(False),
            "torch.compile": by_torch(True),
            "drjit": by_drjit(True),
            "drjit/tensors": by_drjit(False),
        },
        tolerance=1e-2,
        peer_tolerance=1e-2,
        **shared,
    ),
    Row(
        "mlp_backward",
        "16-32-32-16 MLP in float, 2^20 samples, backward",
        targets={f"{OURS}/stock": 1 / 20},
        sides={
            OURS: ours(FLOAT, False, (128, 256)),
            f"{OURS}/half": ours(HALF, False, (256, 128, 512)),
            f"{OURS}/stock": ours({"STOCK": 1}, False, (128,)),  # slang.neural's InlineVector
        },
        tolerance=1e-2,  # the stock layer adds a million floats into each weight, one by one
        **shared,
    ),
]
