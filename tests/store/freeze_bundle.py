"""Build model.slang into the bundle that stands for the current format.

Run this only while that format is unreleased. Afterwards its file must never change: it is the
proof that later releases open what users have stored.
"""

import gzip
import sys
import tempfile
from pathlib import Path

from slang2drjit.build.store.bundle_file import FORMAT
from slang2drjit.cli.main import main

HERE = Path(__file__).parent
INSTANCES = ("twice<float3>", "twice(float)", "Box<float>", "cover(Square, float)")
FLAGS = ("--output-shape=corner:output=2x3", *(f"--instantiate={name}" for name in INSTANCES))

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.s2d")
        source = str(HERE / "model.slang")
        if status := main(["bundle", source, "-o", str(path), "--target=cpu,sm_90", *FLAGS]):
            sys.exit(status)
        (HERE / f"format{FORMAT}.s2d.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
