"""Pickle model.slang's module, and one of each thing that it holds, for the current format.

Run this only while that format is unreleased. Afterwards its file must never change.
"""

import gzip
import pickle
import shutil
import tempfile
from pathlib import Path

from drjit.llvm.ad import Float

import slang2drjit

HERE = Path(__file__).parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copy(HERE / "model.slang", folder)
        m = slang2drjit.loadModule(source, outputShapes={"corner": {"output": (2, 3)}})
    things = {
        "module": m,
        "namespace": m.noise,
        "kernel": m.keep,
        "derivative": m.keep.bwd,
        "entry point": m.positives,
        "function": m.soften,
        "instance": m["twice<float3>"],
        "enum": m.Edge.Hard,
        "struct": m.Lobe(Float(2), (1, 2, 3)),
        "generic struct": m["Box<float>"](Float(5, 6)),
    }
    (HERE / "format1.pickle.gz").write_bytes(gzip.compress(pickle.dumps(things, 4), mtime=0))
