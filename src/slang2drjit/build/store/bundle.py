"""A module loaded from a bundle: it answers from what was built ahead of time, and never builds."""

import hashlib
import re
import sys
from dataclasses import replace
from typing import Any

from ...model import errors
from ...model import signature as sig
from ...model.errors import BundleError
from ...model.platforms import architecture
from ..options import CallOptions, make_call_options
from . import bundle_file
from .base import Store

_PTX_ENTRY = re.compile(rb"\.entry s2d_run\([^)]*\)")


def this_machine() -> str:
    return f"{sys.platform}-{architecture()}"


def request_key(product: str, *arguments: Any) -> tuple[Any, ...]:
    """What a bundle files a product under. It leaves out all that only tunes a build."""
    if product in ("library", "cubin"):
        v, target = arguments
        flags = v.replay, v.taped, v.scalar_derivatives, bool(v.block_threads)
        return "kernel", v.kernel, v.mode, *flags, target
    if product == "instance":
        name, types = arguments
        return product, name, types and tuple(t.replace(" ", "") for t in types)
    return product, *arguments


class BundleStore(Store):
    specialises = False

    def __init__(self, content: bytes, name: str) -> None:
        self.content, self.name = content, name
        self.manifest, self._data = bundle_file.unpack(content, name)
        self.path, self.signature = self.manifest.path, self.manifest.signature
        self._entries = {entry.request: entry for entry in self.manifest.entries}

    def identity(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def call_options(self, host_alloc: object = None, backend: str | None = None) -> CallOptions:
        """Those that it was built with, and those that a file cannot hold."""
        manifest = self.manifest
        return make_call_options(
            dict(manifest.output_args),
            {kernel: dict(shapes) for kernel, shapes in manifest.output_shapes},
            host_alloc,
            manifest.backend if backend is None else backend,
            manifest.bounds_check,
        )

    def fetch(self, product: str, *arguments: Any) -> bytes:
        if product not in ("library", "cubin"):
            return self._answer(product, *arguments)
        variant, wanted = arguments
        target = self._cpu_target() if product == "library" else self._gpu_target(wanted)
        if target.startswith("compute_") and variant.block_threads:
            # The driver allocates the registers of PTX, so this is all that a bound changes.
            code = self.fetch(product, replace(variant, block_threads=0), wanted)
            return _PTX_ENTRY.sub(rb"\g<0>\n.maxntid %d, 1, 1" % variant.block_threads, code)
        return self._answer(product, variant, target)

    def _answer(self, product: str, *arguments: Any) -> bytes:
        entry = self._entries.get(request_key(product, *arguments))
        if entry is None:
            raise BundleError(f"{self.name} {_lacks(product, *arguments)}")
        if entry.error:
            raise getattr(errors, entry.error)(
                f"{entry.message}\n(This was found when {self.name} was built.)"
            )
        return bytes(self._data[entry.start : entry.start + entry.size])

    def _cpu_target(self) -> str:
        if "cpu" not in self.manifest.targets:
            raise self._no_target("the CPU", "cpu")
        if self.manifest.machine != this_machine():
            raise BundleError(
                f"{self.name} has CPU code for the target {self.manifest.machine}, but this "
                f"machine is {this_machine()}. Rebuild it on a machine like this one."
            )
        return "cpu"

    def _gpu_target(self, wanted: str) -> str:
        """A cubin runs on later GPUs of its own generation, and PTX on all later ones."""
        have = _capability(wanted)
        fitting = [
            (target.startswith("sm_"), built, target)
            for target in self.manifest.targets
            if 0 < (built := _capability(target)) <= have
            and (target.startswith("compute_") or built // 10 == have // 10)
        ]
        if not fitting:
            raise self._no_target("this GPU", f"sm_{have}")
        return max(fitting)[2]

    def _no_target(self, device: str, target: str) -> BundleError:
        targets = self.manifest.targets
        return BundleError(
            f"{self.name} has no target for {device}, only {', '.join(targets)}. Rebuild it with "
            f"--target {','.join((*targets, target))}."
        )


def _capability(target: str) -> int:
    return int(re.sub(r"\D", "", target) or 0)


def _lacks(product: str, subject: Any, *rest: Any) -> str:
    if product == "instance":
        name = subject if rest[0] is None else f"{subject}({', '.join(rest[0])})"
    elif isinstance(subject, sig.Function):  # a gradient, or a struct was given for an interface
        given = (
            p.type.name for p in subject.parameters if p.direction != "out" and p.name != "this"
        )
        name = f"{'.'.join((*subject.scope, subject.name))}({', '.join(given)})"
        for parameter in subject.gradients:
            name = f"grad({name}, {parameter})"
    else:
        return f"lacks the {product} for this call. Rebuild it with this release of slang2drjit."
    return f'does not hold {name}. Rebuild it with --instantiate "{name}".'
