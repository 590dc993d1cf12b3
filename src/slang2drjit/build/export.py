"""The files of an export, by name."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..frontend.slang.client import request
from ..model import signature as sig
from ..model.leaves import inputs, leaves, outputs
from ..targets.drjit.flat import Flat
from ..targets.drjit.limits import Refusal
from ..targets.shaders import layout, preview
from ..targets.shaders.dialects import SLANG, TARGETS, WGSL
from ..targets.shaders.file import name_of, shader
from ..targets.shaders.layout import Data, Interface, Placed, Stored
from ..targets.shaders.lower import lowered
from .functions import flat_function, refusing_by_name
from .store.source import SourceStore

LAYOUT, DATA, SPIRV, PAGE = "layout.json", "data.bin", "shader.spv", "index.html"
_WEBGPU_BYTES = 128 << 20  # its default limit for a storage buffer
_MAX_BYTES = 1 << 31


def exported_files(
    source: SourceStore,
    function: sig.Function,
    values: Mapping[str, Sequence[Stored]],
    targets: Sequence[str],
    kind: str | None,
) -> dict[str, bytes]:
    """`values` has the leaves of each stored parameter, and `kind` is that of the preview."""
    title, asked = str(function.location), [*(TARGETS[x] for x in targets), SLANG]
    dialects = {x.file: x for x in (*asked, *[WGSL] * bool(kind))}
    opened = [p for p in inputs(function) if p.name not in values]
    interface = Interface(name_of(function), opened, outputs(function))
    roles = preview.roles(function, opened, kind) if kind else []
    with refusing_by_name(function, "exported", "export"):
        _check_rows(function, interface)
        flat, data = flat_function(source, function, "primal", checks=False), Data()
        body = lowered(flat, _placed(flat, function, values, data), data)
        _check_size(data, WGSL.file in dialects)
        texts = {name: shader(body, interface, x) for name, x in dialects.items()}
    files = {x.file: texts[x.file].encode() for x in asked}
    files[DATA] = data.content()
    if "spirv" in targets:
        files[SPIRV] = request(title, "shader", texts[SLANG.file], "spirv", library=source.library)
    described = layout.described(interface, data) | {"preview": kind, "previewArguments": roles}
    if kind:
        drawing = preview.for_the_page(kind, interface.name, roles)
        code = request(title, "shader", drawing, "wgsl", library=source.library).decode()
        files[PAGE] = preview.page(function, described, texts[WGSL.file], code, files[DATA])
    described["files"] = {name: checksum(files[name]) for name in sorted(files)}
    described["checksum"] = layout_checksum(described)
    return files | {LAYOUT: f"{json.dumps(described, indent=2)}\n".encode()}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def layout_checksum(described: Mapping[str, Any]) -> str:
    """Of what it says, however that is formatted."""
    rest = {key: value for key, value in described.items() if key != "checksum"}
    return checksum(json.dumps(rest, sort_keys=True).encode())


def _check_rows(function: sig.Function, interface: Interface) -> None:
    if not any(leaves(function, variable) for variable in interface.outputs):
        raise Refusal("it gives no result")
    for variable in (*interface.inputs, *interface.outputs):
        if any(layout.is_sampler(part) for _, part in layout.fields("", variable.type)):
            raise Refusal("it returns a sampler")
        for leaf in leaves(function, variable):
            if leaf.kind in ("i64", "u64"):
                raise Refusal(f"'{leaf.path}' has 64 bits, but a row holds scalars of 32")


def _placed(
    flat: Flat, function: sig.Function, values: Mapping[str, Sequence[Stored]], data: Data
) -> dict[int, Placed | int]:
    found: dict[int, Placed | int] = {}
    for p in (p for p in inputs(function) if p.name in values):
        numbers = [k for k, leaf in enumerate(flat.leaves) if leaf.parameter == p.name]
        places = data.store(layout.prefix_of(p, function), p.type, iter(values[p.name]))
        found.update(zip(numbers, places, strict=True))
    return found


def _check_size(data: Data, for_webgpu: bool) -> None:
    size, limit = layout.WORD * data.words, _WEBGPU_BYTES if for_webgpu else _MAX_BYTES
    if size > limit:
        raise Refusal(
            f"its stored values take {size:,} bytes, but a buffer "
            f"{'in WebGPU ' * for_webgpu}holds {limit >> 20} MiB at most"
        )
