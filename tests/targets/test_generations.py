"""Kernels build for each generation of GPU. Building is all that this shows.

`python tests/targets/test_generations.py` does the same for the examples and for slang.neural. Set
SLANG2DRJIT_NVRTC to choose among the NVRTCs that are installed.
"""

import sys
from pathlib import Path

import pytest

from slang2drjit.build.options import make_call_options
from slang2drjit.build.store.source import SourceStore
from slang2drjit.cli.contents import Contents
from slang2drjit.frontend.sources import Unit
from slang2drjit.model import toolkits
from slang2drjit.runtime.kernels.passes import Pass

HERE = Path(__file__).parent
TARGETS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120"]


def build(unit, target, modes):
    """Returns the number of cubins."""
    store = Contents(SourceStore(unit), make_call_options(None, None, None, None, "warn"), [target])
    for index, kernel in enumerate(store.signature.functions):
        for mode in modes if kernel.kind == "kernel" else ():
            pass_ = Pass(store, index, mode, mode != "primal", False, "warn")
            if mode == "primal" or any(view.differentiable for view in pass_.layout.views):
                cubin = store.fetch("cubin", pass_.variant, target)
                assert cubin.startswith(b"\x7fELF") and int(target[3:]) in cubin[48:50]  # e_flags
    return sum(request[0] == "kernel" for request in store.answers)


@pytest.mark.parametrize("target", TARGETS)
def test_every_header_builds(target):
    if not toolkits.choose().builds_for(target):
        pytest.skip(f"{toolkits.choose()} is older than {target}")
    assert build(Unit(str(HERE / "generations.slang")), target, ["backward"]) == 3


if __name__ == "__main__":
    sys.path.append(str(HERE.parent))
    from runtime.neural.test_slang_neural import INLINE, NETWORK, THREAD, WAVE

    files = [HERE / "generations.slang", *sorted(HERE.parents[1].glob("examples/*.slang"))]
    units = [Unit(str(file.absolute())) for file in files]
    for name, vector in (("inline", INLINE), ("wave", WAVE)):
        fields = {"vector": vector.format(T="half", warps=2), "address": "pointer", "width": 16}
        text = NETWORK.format(T="half", THREAD=THREAD, **fields)
        units.append(Unit(str(HERE.absolute() / f"{name}.slang"), text))
    for target in filter(toolkits.choose().builds_for, sys.argv[1:] or TARGETS):
        # Cooperative matrices need sm_80.
        usable = units[:-1] if target == "sm_75" else units
        count = sum(build(unit, target, ["primal", "backward"]) for unit in usable)
        print(f"{toolkits.choose()} built {count} kernels for {target}", flush=True)
