"""The examples of inlined functions converge, and write their pictures."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(backend, tmp_path, monkeypatch):
    """Runs an example, and returns the squared errors of its start and its fit in the picture."""

    def run(name, options):
        output = tmp_path / "picture.png"
        monkeypatch.syspath_prepend(EXAMPLES)
        arguments = [name, "--backend", backend, "-o", str(output), *options.split()]
        monkeypatch.setattr(sys, "argv", arguments)
        importlib.import_module(name).main()
        with Image.open(output) as picture:
            start, fit, target = np.hsplit(np.float64(picture), 3)
        return np.mean((start - target) ** 2), np.mean((fit - target) ** 2)

    return run


def test_the_shape_converges(run):
    start, fit = run("sdf", "--balls 32 --steps 120 --rays 512")
    assert fit < start / 4


@pytest.mark.mitsuba
def test_the_material_converges(run, capsys):
    pytest.importorskip("mitsuba")
    start, fit = run("material", "--size 32 --steps 40")
    assert fit < start / 10
    roughness = capsys.readouterr().out.partition(" to ")[2].partition(";")[0]
    assert float(roughness) == pytest.approx(0.2, abs=0.05)


@pytest.mark.mitsuba
@pytest.mark.parametrize(
    ("name", "options", "gain"),
    [
        ("neural_material", "--steps 150 --batch 1024 --texels 32 --size 24", 10),
        ("cloud", "--steps 21 --size 12", 3),
    ],
)
def test_the_other_mitsuba_examples_converge(run, name, options, gain):
    pytest.importorskip("mitsuba")
    start, fit = run(name, options)
    assert fit < start / gain


def test_the_neural_surface_converges(run):
    start, fit = run("neural_surface", "--steps 160 --rays 192 --size 32")
    assert fit < start / 2
