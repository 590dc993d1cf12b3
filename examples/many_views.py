"""Find balls from pictures of them. Ray's workers share the views, and their gradients are summed.

    pip install ray
    ray start --head
    python examples/many_views.py

The workers need slang2drjit, but not the Slang file: the module carries its source.
"""

import argparse
import importlib
from pathlib import Path

import drjit as dr
import numpy as np
import ray

import slang2drjit

SIZE = 32


def render(module, ad, centres, camera):
    image = dr.zeros(ad.TensorXf, (SIZE, SIZE))
    return module.render(centres=centres, camera=camera, image=image).autoLaunch((SIZE, SIZE))


def view_gradient(module, backend, centres, camera, target):
    """One view's loss and gradient. Arrays travel as NumPy, so each process picks its device."""
    ad = importlib.import_module(f"drjit.{backend}.ad")
    centres = ad.TensorXf(centres)
    dr.enable_grad(centres)
    loss = dr.mean(dr.square(render(module, ad, centres, camera) - ad.TensorXf(target)), axis=None)
    dr.backward(loss)
    return loss.numpy().item(), dr.grad(centres).numpy()


def make_views(module, backend, truth, count):
    ad = importlib.import_module(f"drjit.{backend}.ad")
    cameras = [module.Camera(angle=np.pi * k / count, zoom=1.0) for k in range(count)]
    return [(c, render(module, ad, ad.TensorXf(truth), c).numpy()) for c in cameras]


def total_gradient(module, backend, centres, views):
    # Ray shows each worker only the GPU that it was given.
    task = ray.remote(num_gpus=int(backend == "cuda"))(view_gradient)
    shared = ray.put(module)
    results = ray.get([task.remote(shared, backend, centres, *view) for view in views])
    return sum(loss for loss, _ in results), sum(gradient for _, gradient in results)


def fit(module, backend, centres, views, steps):
    for step in range(steps):
        loss, gradient = total_gradient(module, backend, centres, views)
        centres = centres - 1.5 / len(views) * gradient
        print(f"step {step + 1}/{steps}: loss {loss:.6f}")
    return centres


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--address", default="auto", help="of a running Ray cluster")
    parser.add_argument("--backend", choices=("llvm", "cuda"), default="llvm")
    parser.add_argument("--views", type=int, default=8)
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()
    if not ray.is_initialized():
        ray.init(options.address)

    module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))
    random = np.random.default_rng(0)
    truth = np.float32(random.uniform(-0.6, 0.6, (module.BALLS, 3)))
    start = truth + np.float32(random.normal(0, 0.1, truth.shape))
    views = make_views(module, options.backend, truth, options.views)
    found = fit(module, options.backend, start, views, options.steps)
    before, after = abs(start - truth).max(), abs(found - truth).max()
    print(f"largest error: {before:.4f} before, {after:.4f} after")


if __name__ == "__main__":
    main()
