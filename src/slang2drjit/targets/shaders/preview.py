"""The code that draws an exported function, in the page and in the window."""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...model import signature as sig
from ...model.errors import ArgumentError
from ...model.leaves import outputs
from .file import ENTRY_POINT

_FOLDER = Path(__file__).parent / "scenes"
SIGNATURES = {
    "image": "float3 f(float2 uv)",
    "material": "float3 eval(float3 wi, float3 wo)",
    "surface": "float f(float3 p)",
}
# What each kind of preview can pass. Those that are `_NEEDED` go by position, and others by name.
ROLES = {
    "image": {"uv": "float2"},
    "surface": {"position": "float3"},
    "material": dict.fromkeys(("wi", "wo", "position", "normal", "tangent"), "float3")
    | {"uv": "float2", "adjoint": "bool"},
}
_NEEDED = {"image": ("uv",), "surface": ("position",), "material": ("wi", "wo")}
BALLS = ((0, 0, 0, 1), (1.45, -0.35, -0.58, 0.42), (-1.2, -0.8, -0.72, 0.28))


def roles(function: sig.Function, opened: Sequence[sig.Variable], kind: str) -> list[str]:
    """What the preview passes to each open parameter."""

    def unfit(problem: str) -> ArgumentError:
        return ArgumentError(
            f"{function.location}: preview='{kind}' needs {SIGNATURES[kind]}, but "
            f"{function.full_name}() {problem}."
        )

    given = ", ".join(x.type.name for x in outputs(function))
    if given != "float" and (given != "float3" or kind == "surface"):
        raise unfit(f"gives {given or 'nothing'}")
    found, needed = [], list(_NEEDED[kind])
    for p in opened:
        if p.name not in _NEEDED[kind] and ROLES[kind].get(p.name) == p.type.name:
            found.append(p.name)
        elif needed and ROLES[kind][needed[0]] == p.type.name:
            found.append(needed.pop(0))
        elif p.name == "this":
            raise unfit("is not bound to an object")
        else:
            raise unfit(f"also takes {p.type.name} {p.name}. Pass {p.name}=... to store it")
    if needed:
        raise unfit(f"has no open {ROLES[kind][needed[0]]} for {needed[0]}")
    return found


def _drawing(kind: str, body: str, *more: str) -> str:
    """`body` is that of `exported`, through which the scene calls the function."""
    parameters = ", ".join(f"{type_} {role}" for role, type_ in ROLES[kind].items())
    texts = ((_FOLDER / f"{name}.slang").read_text("utf-8") for name in ("camera", kind, *more))
    balls = f"static const float4 BALLS[] = {{ {', '.join(f'float4{x}' for x in BALLS)} }};"
    return "\n".join((f"float3 exported({parameters}) {{ {body} }}", balls, *texts))


def for_the_page(kind: str, name: str, arguments: Sequence[str]) -> str:
    """Slang whose WGSL calls the function in `shader.wgsl`, as a user's own shader would."""
    slots = ", ".join(f"${[*ROLES[kind]].index(role)}" for role in arguments)
    return _drawing(kind, f'__intrinsic_asm "vec3<f32>({name}({slots}))";')


def for_the_window(shader: str, kind: str, name: str, arguments: Sequence[str], rays: bool) -> str:
    drawing = _drawing(kind, f"return float3({name}({', '.join(arguments)}));", *["rays"] * rays)
    return f"#define S2D_NO_MAIN\n{shader}\n{drawing}"


def page(
    function: sig.Function, layout: Mapping[str, Any], wgsl: str, drawing: str, data: bytes
) -> bytes:
    contents = {
        "title": ".".join((*function.scope, function.name)),
        "kind": layout["preview"],
        "sliders": list(_sliders(layout["data"]["fields"])),
        "code": wgsl.partition(ENTRY_POINT)[0] + drawing,
        "data": base64.b64encode(data).decode(),
    }
    # With no `<`, nothing in a name can end the script element.
    text = json.dumps(contents).replace("<", "\\u003c")
    template = (_FOLDER / "page.html").read_text("utf-8")
    script = (_FOLDER / "page.js").read_text("utf-8")
    return template.replace("@SCRIPT@", script).replace("@CONTENTS@", text).encode()


def _sliders(fields: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """For each scalar and each component of a vector, unless it is in an array."""
    for field in fields:
        name, shape = field["name"], field["shape"]
        is_vector = len(shape) == 1 and re.fullmatch(r"\w+[1-4]", field["type"])
        if "[" not in name and field["scalar"].endswith("32") and (is_vector or not shape):
            for k, suffix in enumerate((".x", ".y", ".z", ".w")[: shape[0]] if shape else [""]):
                yield {
                    "name": name + suffix,
                    "scalar": "bool"
                    if re.fullmatch(r"bool\d?", field["type"])
                    else field["scalar"],
                    "offset": field["offset"] + 4 * k,
                }
