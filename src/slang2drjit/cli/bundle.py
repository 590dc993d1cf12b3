"""`slang2drjit bundle`."""

import argparse
import contextlib
import re
import sys
import textwrap
from collections.abc import Callable, Sequence

from ..build.options import CallOptions
from ..build.store import bundle_file
from ..build.store.bundle import this_machine
from ..build.store.bundle_file import BundleEntry, BundleManifest
from ..build.store.bundle_paths import Relocation
from ..build.store.source import SourceStore
from ..model import signature as sig
from ..model import toolkits
from ..model.errors import ArgumentError, CompileError, Error, UnsupportedCapability, warn
from ..model.version import __version__
from ..targets.cpu import host
from ..targets.cuda import nvrtc
from . import loading
from .contents import Contents
from .main import DEFAULT_TARGETS


def run(arguments: argparse.Namespace) -> None:
    targets = _targets(",".join(arguments.target)) if arguments.target else _default_targets()
    origin = loading.load(arguments)
    path = loading.output_path(arguments, ".s2d")
    assert isinstance(origin.store, SourceStore)
    if any(function.kind == "kernel" for function in origin.store.signature.functions):
        for target in targets:
            _try_compiler(target, origin.store.unit.cuda_flags)

    moved = Relocation(origin.store, arguments.verbose)
    contents = Contents(moved.store, origin.options, targets)
    try:
        jobs = contents.jobs(sorted(set(arguments.instantiate)))
        for number, (title, job) in enumerate(jobs, 1):
            print(f"[{number}/{len(jobs)}] {title}", file=sys.stderr, flush=True)
            contents.attempt(title, job)
        contents.require_kernels()
    except Error as error:
        raise type(error)(moved.strip(str(error))) from None
    for message, titles in contents.failures.items():
        reason = textwrap.indent(moved.strip(message), "    ")
        warn(f"left out, and will raise if called: {', '.join(titles)}\n{reason}", UserWarning)
    if names := contents.generics_left_out():
        warn(f"left out, as no --instantiate gives their types: {', '.join(names)}", UserWarning)

    content = _pack(contents, origin.options, targets, moved.strip)
    loading.write(path, content)
    print(f"Wrote {path}: {len(content) / 1024:.0f} KiB, for {', '.join(targets)}")


def _default_targets() -> tuple[str, ...]:
    """Before 12.8, NVRTC cannot build for sm_120, and the PTX has to serve it."""
    targets = DEFAULT_TARGETS.split(",")
    with contextlib.suppress(CompileError):  # with no NVRTC, functions can still be bundled
        try:
            toolkits.choose("sm_120")
        except UnsupportedCapability:
            targets.remove("sm_120")
    return tuple(targets)


def _targets(text: str) -> tuple[str, ...]:
    """In one order, with PTX for the newest GPU that is named."""
    targets = set(filter(None, map(str.strip, text.split(","))))
    for target in sorted(targets) or [text]:
        if not re.fullmatch(r"cpu|(sm|compute)_[1-9][0-9]{1,2}", target):
            raise ArgumentError(
                f"--target: '{target}' is not cpu, sm_NN (such as sm_90) or compute_NN (PTX only)."
            )
    if cubins := [int(target[3:]) for target in targets if target.startswith("sm_")]:
        targets.add(f"compute_{max(cubins)}")
    return tuple(sorted(targets, key=lambda t: (t != "cpu", t[0] == "c", len(t), t)))


def _try_compiler(target: str, flags: Sequence[str]) -> None:
    """A missing compiler or a bad flag must stop the build, and not count against each kernel."""
    if target == "cpu":
        host.compile_library("", headers={}, flags=flags, fast_math=False, cooperative=False)
    else:
        nvrtc.compile_cuda("", target=target, headers={}, flags=flags, fast_math=False)


def _pack(
    contents: Contents, options: CallOptions, targets: tuple[str, ...], strip: Callable[[str], str]
) -> bytes:
    entries, starts, size = [], {}, 0
    for request, answer in contents.answers.items():
        if isinstance(answer, Error):
            entries.append(BundleEntry(request, error=type(answer).__name__, message=str(answer)))
            continue
        if request[0] != "kernel":
            answer = strip(answer.decode()).encode()
        if answer not in starts:  # builds that come out the same are kept once
            starts[answer], size = size, size + len(answer)
        entries.append(BundleEntry(request, starts[answer], len(answer)))
    shapes = options.output_shapes
    manifest = BundleManifest(
        __version__,
        contents.path,
        targets,
        this_machine() if "cpu" in targets else "",
        tuple(sorted(options.output_args.items())),
        tuple((kernel, tuple(sorted(shapes[kernel].items()))) for kernel in sorted(shapes)),
        options.backend,
        options.bounds_check,
        contents.signature,
        tuple(entries),
    )
    return bundle_file.pack(strip(sig.to_json(manifest).decode()).encode(), b"".join(starts))
