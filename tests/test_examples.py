"""The examples converge, and the splatting renderer matches a plain NumPy one."""

import importlib
import subprocess
import sys
from pathlib import Path

import drjit as dr
import numpy as np
import pytest
from PIL import Image
from support import assert_close, directional, to_numpy, tracked

EXAMPLES = Path(__file__).parent.parent / "examples"


def example(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module(name)


def run_demo(*arguments):
    command = [sys.executable, EXAMPLES / "soft_triangles.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def splatting():
    return example("splatting")


@pytest.fixture(scope="module")
def kernels(splatting):
    return splatting.load()


def test_soft_triangles_converge(ad):
    target = example("pictures").landscape(40)
    _, losses = example("soft_triangles").fit(ad, target, count=24, steps=60)
    assert losses[-1] < losses[0] / 10


def test_the_demo_fits_a_file_and_writes_a_picture(backend, tmp_path):
    flag = Image.new("RGBA", (60, 40), "navy")
    flag.paste("gold", (30, 0, 60, 40))
    source, output = tmp_path / "a flag é.png", tmp_path / "new" / "fit.png"
    flag.save(source)
    options = f"--backend {backend} --steps 50 --size 32 --triangles 8"
    done = run_demo(source, "-o", output, *options.split())
    assert done.returncode == 0, done.stderr
    with Image.open(output) as picture:
        start, fit, target = np.hsplit(np.float64(picture), 3)
    assert np.mean((fit - target) ** 2) < np.mean((start - target) ** 2) / 5


def test_the_demo_refuses_a_file_that_is_no_image(cpu):
    done = run_demo(__file__)
    assert done.returncode == 2
    assert "cannot read" in done.stderr


def test_the_settings_of_a_bloom_are_recovered(ad):
    bloom = example("bloom")
    frame = ad.TensorXf(bloom.night(32))
    found, losses = bloom.fit(ad, frame, bloom.render(frame, bloom.WANTED), steps=300)
    assert losses[-1] < losses[0] / 1000
    assert found["saturation"][0] == pytest.approx(bloom.WANTED["saturation"], abs=0.05)


def test_splatting_converges(splatting, kernels, ad):
    target = example("pictures").landscape(48)
    _, losses = splatting.fit(kernels, ad, target, count=100, steps=40)
    assert losses[-1] < losses[0] / 10


def render_in_numpy(camera, focal, width, height, blended, scene):
    """Every Gaussian at every pixel, with no tiles.

    The first call notes in `blended` where each one passes the cut-offs, and later calls keep to
    that, so that a finite difference does not step over one.
    """
    means, log_scales, rotations, logits, colours = scene
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) + 0.5
    image, transmittance = np.zeros((height, width, 3)), np.ones((height, width))
    positions = means @ camera[:, :3].T + camera[:, 3]
    for i in np.argsort(positions[:, 2]):
        x, y, z = positions[i]
        if z <= 0.05:
            continue
        a, b, c, w = rotations[i] / np.linalg.norm(rotations[i])
        cross = np.array([[0, -c, b], [c, 0, -a], [-b, a, 0]])
        axes = (np.eye(3) + 2 * w * cross + 2 * cross @ cross) * np.exp(log_scales[i])
        on_screen = focal / z * np.array([[1, 0, -x / z], [0, 1, -y / z]]) @ camera[:, :3] @ axes
        inverse = np.linalg.inv(on_screen @ on_screen.T + 0.3 * np.eye(2))
        offset = pixels - (focal * np.array([x, y]) / z + [width / 2, height / 2])
        power = np.sum(offset @ inverse * offset, axis=-1)
        alpha = np.minimum(np.exp(-power / 2) / (1 + np.exp(-logits[i])), 0.99)
        alpha *= blended.setdefault(i, (alpha >= 1 / 255) & (transmittance >= 1e-4))
        image += (alpha * transmittance)[..., None] * colours[i]
        transmittance *= 1 - alpha
    return image


# With 700, a tile has several batches, and pixels turn opaque before the last of them.
@pytest.mark.parity
@pytest.mark.parametrize(("count", "growth"), [(12, 0), (700, 2)])
def test_splatting_matches_numpy(splatting, kernels, ad, count, growth):
    random, (width, height) = np.random.default_rng(1), (40, 27)
    scene = splatting.first_guess(count)
    scene["logScales"] += np.float32(growth)
    scene["colours"] = random.random((count, 3), np.float32)
    scene["means"][:2] = [[0, 0, -5], [9, 0, 0]]  # behind the camera, and out of view
    cos, sin = np.cos(0.3), np.sin(0.3)
    camera = np.float32([[cos, 0, sin, 0.1], [0, 1, 0, -0.1], [-sin, 0, cos, 3]])

    blended = {}

    def oracle(*values):
        focal = width * splatting.DISTANCE / 2
        return render_in_numpy(np.float64(camera), focal, width, height, blended, values)

    values = [np.float64(value) for value in scene.values()]
    leaves = {name: tracked(ad.TensorXf(value)) for name, value in scene.items()}
    image = splatting.render(kernels, leaves, ad.TensorXf(camera), width, height)
    assert_close(image, oracle(*values), 2e-4)

    weights = random.normal(size=image.shape).astype(np.float32)
    dr.backward(dr.sum(image * ad.TensorXf(weights), axis=None))
    for which, leaf in enumerate(leaves.values()):
        gradient = to_numpy(dr.grad(leaf))
        for _ in range(2):
            directions = [np.zeros_like(value) for value in values]
            directions[which] = random.normal(size=gradient.shape)
            expected = np.sum(directional(oracle, values, directions, 1e-8)[0] * weights)
            found = np.sum(gradient * directions[which])
            assert found == pytest.approx(expected, abs=1e-3 * np.linalg.norm(gradient))


def test_splatting_with_nothing_in_view_is_black(splatting, kernels, ad):
    scene = splatting.first_guess(5)
    scene["means"][:, 2] = -5
    leaves = {name: tracked(ad.TensorXf(value)) for name, value in scene.items()}
    image = splatting.render(kernels, leaves, ad.TensorXf(splatting.CAMERA), 20, 20)
    assert_close(image, np.zeros((20, 20, 3)))
    dr.backward(dr.sum(image, axis=None))
    assert_close(dr.grad(leaves["means"]), np.zeros((5, 3)))
