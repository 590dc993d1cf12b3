import gc

import pytest


@pytest.fixture(autouse=True)
def variant(backend):
    """Starts each test in RGB. It is also a function that changes to "spectral" and the like."""
    mi = pytest.importorskip("mitsuba")

    def change(colours):
        mi.set_variant(f"{backend}_ad_{colours}")

    change("rgb")
    yield change
    gc.collect()  # or Mitsuba would trace this test's plugins into the next one's kernels
