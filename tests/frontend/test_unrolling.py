"""Which loops Slang is left to unroll."""

import pytest

from slang2drjit.frontend.markers.attributes import without_marks
from slang2drjit.frontend.markers.edits import Marking


@pytest.mark.parametrize(
    ("loop", "is_kept"),
    [
        ("for (int k = 0; k < 2000; k++) x += k;", False),
        ("[MaxIters(9)] for (uint k = 1; k <= STEPS; ++k) x += k;", False),
        ("for (int k = 0; k < 129; k++) x += k;", False),
        ("for (int k = 0; k < 128; k++) x += k;", True),
        ("for (int k = 1990; k < 2000; k++) x += k;", True),
        ("for (int k = 0; k < 2000; k += 500) x += k;", True),
        ('for (int k = 0; k < 2000; k++) static_assert(k >= 0, "");', True),
    ],
)
def test_only_a_long_loop_loses_its_force_unroll(loop, is_kept):
    source = f"static const uint STEPS = 900u; void f(inout float x) {{ [ForceUnroll] {loop} }}"
    for shown in (without_marks(source), Marking({"f": source}, ()).texts["f"]):
        assert ("[ForceUnroll]" in shown) == is_kept


@pytest.mark.parametrize(("outer", "statements", "kept"), [(16, 30, 1), (4, 90, 2), (128, 2, 2)])
def test_a_large_nest_keeps_only_its_inner_loop_unrolled(outer, statements, kept):
    inner = f"[ForceUnroll] for (int k = 0; k < 8; k++) {{ {'x += k;' * statements} }}"
    source = f"void f(inout float x) {{ [ForceUnroll] for (int j = 0; j < {outer}; j++) {inner} }}"
    shown = without_marks(source)
    assert shown.count("[ForceUnroll]") == kept
    assert inner in shown
