"""Make Slang's header quicker to compile, on either device."""

import re

PRELUDE = "slang-cuda-prelude.h"

_VECTOR_OPERATOR = re.compile(r"SLANG_FORCE_INLINE SLANG_CUDA_CALL \w+##n operator")
_COMPONENT_LOOP = re.compile(
    r"for \(int i = 0; i < n; i\+\+\)[\s\\]*\*_slang_vector_get_element_ptr\(&result, i\) =([^;]*);"
)
_COMPONENT = re.compile(r"_slang_vector_get_element\((\w+), i\)")
_IF_LONG_ENOUGH = "".join(
    f"#define S2D_HAS_{name}_{length}(...) {'__VA_ARGS__' * (place < length)}\n"
    for length in range(1, 5)
    for place, name in enumerate("xyzw")
)


def streamlined(prelude: str) -> str:
    """As templates, its many vector operators are compiled only if used. That halves a build.

    Each of them is also a loop, and NVRTC's time grows with the square of a function's loops.
    """
    prelude = _VECTOR_OPERATOR.sub(r"template <int = 0> \g<0>", prelude)
    return f"{_IF_LONG_ENOUGH}#line 1\n{_COMPONENT_LOOP.sub(_unrolled, prelude)}"


def _unrolled(loop: re.Match[str]) -> str:
    value = " ".join(loop[1].replace("\\", " ").split())
    values = {name: _COMPONENT.sub(rf"\1.{name}", value) for name in "xyzw"}
    statements = (f"S2D_HAS_{name}_##n(result.{name} = {x};)" for name, x in values.items())
    return " ".join(statements) + " \\\n" * loop[0].count("\n")
