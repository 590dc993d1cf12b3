"""Check all of a bundle of model.slang, and that no compiler ran: `use_model.py BUNDLE BACKEND`."""

import importlib
import os
import pickle
import re
import sys
import warnings
from pathlib import Path

import drjit as dr
import numpy as np
import numpy.testing  # now, since on Windows its import starts a process
import pytest
from support import assert_close, check

import slang2drjit


def check_functions(m, ad):
    x = ad.Float(0.5, -1, 2)
    assert m.GAIN == 2.5
    check(m.noise.wave, lambda x: np.sin(2 * x), x)
    check(lambda x: m.soften(m.Edge.Soft, x), np.square, x)
    check(lambda g: m.Lobe(g, (1, 2, 3)).eval(x).z, lambda g: 3 * g * [0.5, -1, 2], x)
    check(m.twice, lambda x: 2 * x, x)
    check(lambda x: m["twice<float3>"](ad.Array3f(x)).y, lambda x: 2 * x, x)
    check(lambda x: m["Box<float>"](x).doubled(), lambda x: 2 * x, x)
    check(lambda x: m.cover(m.Square(x), 0.5), lambda x: x * x / 2, x)
    check(lambda t: m.series(t, ad.Int(1, 2, 3)), lambda t: np.cumsum(t ** [1, 2, 3]), x)
    with pytest.raises(slang2drjit.UnsupportedCapability, match=r"^model.slang:\d+: 'position'"):
        m.position()


def check_resources(m, ad):
    x = ad.Float(0.5, -1, 2, 4)
    check(lambda lights: m.shine(lights, ad.UInt(0, 1)), lambda x: x[::2] / x[1::2], x)

    def green(texels):
        image = ad.Texture1f(ad.TensorXf(texels, (2, 2)), False, wrap_mode=dr.WrapMode.Repeat)
        return m.green(image, image, ad.Float(0.125))

    check(green, lambda x: 0.75 * x[1:2] + 0.25 * x[3:], x)
    check(
        lambda w: m.network(w, ad.Float(3)),
        lambda w: np.maximum(3 * w[:2] + w[2:4], 0) @ w[4:6] + w[6:],
        ad.Float(1, -1, 0.5, 4, 2, 3, 0.25),
    )


def check_kernels(m, ad):
    def total(x, weight, gain=3.0):
        kept, count = m.positives(input=x, weight=weight, gain=gain).autoLaunch(3)
        assert count[0] == 2
        return dr.sum(kept * kept)  # the same in whatever order the threads drew their slots

    def oracle(x, weight, gain=3.0):
        return np.sum((gain * weight * x[x > 0] ** 2) ** 2, keepdims=True)

    x, weight = ad.Float(0.5, -1, 2), ad.Float(1.5)
    check(total, oracle, x, weight)
    check(total, oracle, x, weight, ad.Float(0.25))

    def by_hand(kernel, dx, dy):
        pair = ad.Float(-1, 2), dx
        arguments = {"weight": weight, "gain": 3.0, "count": ad.UInt(0)}
        kernel(input=pair, kept=(ad.Float(0, 0), dy), **arguments).autoLaunch(2)

    dx, dy = ad.Float(0, 0), ad.Float(0, 0)
    by_hand(m.keep.bwd, dx, ad.Float(2, 0))
    assert_close(dx, [0, 36])
    by_hand(m.keep.fwd, ad.Float(1, 1), dy)
    assert_close(dy, [18, 0])

    assert_close(m.corner(input=ad.Int(1, 2, 3, 4)).autoLaunch(1), [[0, 0, 0], [0, 0, 4]])
    with pytest.warns(slang2drjit.BoundsWarning, match=r"model.slang:\d+.*\[3\].*'input'.*\(2,\)"):
        m.corner(input=ad.Int(1, 2)).autoLaunch(1)
        slang2drjit.synchronize()


def main(path, backend):
    started = []
    starts = re.compile(r"subprocess\.|os\.(system|exec|fork|posix_spawn|spawn)")
    sys.addaudithook(lambda event, _: starts.match(event) and started.append(event))
    warnings.filterwarnings("error", category=slang2drjit.GradientWarning)
    module = slang2drjit.loadBundle(path, backend=backend)
    ad = importlib.import_module(f"drjit.{backend}.ad")
    check_functions(module, ad)
    check_resources(module, ad)
    check_kernels(pickle.loads(pickle.dumps(module)), ad)
    assert not started
    if sys.platform == "linux":
        assert not re.findall(r"libslang|nvrtc|ziglang", Path("/proc/self/maps").read_text())
    assert not os.path.exists(os.environ["SLANG2DRJIT_CACHE_DIR"])
    print("all is well")


if __name__ == "__main__":
    main(*sys.argv[1:])
