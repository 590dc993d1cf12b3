"""The first release made format1.pickle.gz. If this fails, mend the code, never the file."""

import gzip
import pickle
from pathlib import Path

import pytest
from store.use_model import check_kernels


@pytest.fixture(scope="module")
def things(cpu):
    """It holds arrays of the CPU."""
    return pickle.loads(gzip.decompress(Path(__file__).with_name("format1.pickle.gz").read_bytes()))


def test_its_parts_are_those_of_one_module(things):
    module = things["module"]
    assert things["namespace"] is module.noise and things["function"] is module.soften
    assert things["kernel"] is module.keep and things["derivative"] is module.keep.bwd
    assert things["entry point"] is module.positives and things["enum"] is module.Edge.Hard


def test_its_values_and_functions_work(things, cpu):
    assert things["struct"].eval(cpu.Float(0.5)).numpy().ravel().tolist() == [1, 2, 3]
    assert list(things["generic struct"].doubled()) == [10, 12]
    assert list(things["instance"](cpu.Array3f(1, 2, 3)).z) == [6]


def test_its_kernels_keep_their_options_and_gradients(things, cpu):
    check_kernels(things["module"], cpu)
