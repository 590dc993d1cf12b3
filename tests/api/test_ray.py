"""examples/many_views.py on a private cluster of two workers. This file is also that cluster's driver."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import slang2drjit

EXAMPLE = Path(__file__).parents[2] / "examples" / "many_views.py"
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    # By default, Ray starves its workers on a machine that is busy with other tests.
    "RAY_worker_niceness": "0",
}


def test_two_workers_match_one_process(cpu):
    pytest.importorskip("ray", reason="Ray is not installed")
    with tempfile.TemporaryDirectory() as folder:  # short, as it will hold sockets
        done = subprocess.run(
            [sys.executable, __file__, folder],
            env=os.environ | PRIVATE | {"HOME": folder, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    before, after = (float(word) for word in done.stdout.split()[-4::2])
    assert after < before / 5


def drive(folder):
    import ray

    # Even with the dashboard and usage statistics off, the process that would serve them asks
    # cloud metadata addresses where it is. So it must not start at all.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=80 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    try:
        compare(ray, runpy.run_path(str(EXAMPLE)), Path(folder))
        sys.argv[1:] = ["--views=4", "--steps=15"]
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    finally:
        ray.shutdown()


def compare(ray, example, folder):
    source = Path(shutil.copy(EXAMPLE.with_suffix(".slang"), folder))
    module = slang2drjit.loadModule(source, backend="llvm")
    source.unlink()
    truth, centres = np.float32(np.random.default_rng(1).uniform(-0.5, 0.5, (2, module.BALLS, 3)))
    views = example["make_views"](module, "llvm", truth, 6)
    alone = [example["view_gradient"](module, "llvm", centres, *view) for view in views]
    loss, gradient = example["total_gradient"](module, "llvm", centres, views)
    assert np.abs(gradient).min() > 0
    np.testing.assert_allclose(loss, sum(x for x, _ in alone), rtol=1e-5)
    np.testing.assert_allclose(gradient, sum(x for _, x in alone), rtol=1e-5)

    # A closure can hold a struct's class, too.
    Camera = module.Camera
    task = ray.remote(lambda: Camera(0.0, 2.0).project((1, 2, 3)).numpy().ravel().tolist())
    assert ray.get(task.remote()) == [2, 4]


if __name__ == "__main__":
    drive(sys.argv[1])
