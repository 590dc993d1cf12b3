"""`loadModule`'s options as flags, and the files that commands read and write."""

import argparse
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model.errors import ArgumentError

if TYPE_CHECKING:
    from ..pickling import Origin


def add_load_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("loadModule's options").add_argument

    def repeated(*flags: str, metavar: str, help: str) -> None:
        add(*flags, action="append", default=[], metavar=metavar, help=help)

    repeated("-D", "--define", metavar="NAME[=VALUE]", help="defines")
    repeated("-I", "--include-path", metavar="FOLDER", help="includePaths")
    repeated("--slang-flag", metavar="FLAG", help="extraSlangFlags; write --slang-flag=-O2")
    repeated("--cuda-flag", metavar="FLAG", help="extraCudaFlags")
    repeated("--output-args", metavar="KERNEL=VIEW,...", help="outputArgs")
    repeated("--output-shape", metavar="KERNEL:VIEW=2x3", help="outputShapes")
    add("--backend", choices=("cuda", "llvm"))
    add("--cuda-fast-math", action="store_true", help="cudaFastMath")
    add("--bounds-check", choices=("warn", "raise", "off"), default="warn", help="boundsCheck")
    add("--nan-check", action="store_true", help="nanCheck")
    add("-v", "--verbose", action="store_true", help="say what is built")


def load(arguments: argparse.Namespace, *, bundles: bool = False) -> "Origin":
    """The members of the module in `arguments.file`, which may be a bundle if `bundles`."""
    from ..build.options import make_call_options, make_unit
    from ..build.store import bundle_file
    from ..build.store.bundle import BundleStore
    from ..build.store.source import SourceStore
    from ..pickling import Origin

    path = arguments.file
    if _starts_with(path, bundle_file.MAGIC) or path.endswith(".s2d"):
        if not bundles:
            raise ArgumentError(f"{path} is a bundle, but `{arguments.command}` needs source.")
        plain = argparse.ArgumentParser()
        add_load_options(plain)
        for name, default in vars(plain.parse_args([])).items():
            if name != "verbose" and getattr(arguments, name) != default:
                flag = "--" + name.replace("_", "-")
                raise ArgumentError(f"{path} is a bundle, whose options are fixed. Remove {flag}.")
        store = BundleStore(bundle_file.read(path), path)
        origin = Origin(store, store.call_options())
    else:
        parts = (define.partition("=") for define in arguments.define)
        defines = {name: value if given else None for name, given, value in parts}
        flags = arguments.slang_flag, arguments.cuda_flag, arguments.cuda_fast_math
        nans = arguments.nan_check
        unit = make_unit(path, None, defines, arguments.include_path, *flags, {}, (), nans)
        options = make_call_options(
            *_output_rules(arguments), None, arguments.backend, arguments.bounds_check
        )
        origin = Origin(SourceStore(unit, arguments.verbose), options)
    return origin


def _starts_with(path: str, magic: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def _output_rules(arguments: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    names: dict[str, Any] = {}
    shapes: dict[str, Any] = {}
    for rule in arguments.output_args:
        kernel, views = split(rule.replace("::", "."), "=", "--output-args takes KERNEL=VIEW,...")
        names[kernel] = tuple(filter(None, map(str.strip, views.split(","))))
    for rule in arguments.output_shape:
        usage = "--output-shape takes KERNEL:VIEW=2x3"
        subject, shape = split(rule.replace("::", "."), "=", usage)
        kernel, view = split(subject, ":", usage)
        shapes.setdefault(kernel, {})[view] = parse_shape(shape, usage)
    return names, shapes


def split(text: str, separator: str, usage: str) -> tuple[str, str]:
    before, found, after = text.partition(separator)
    if not found:
        raise ArgumentError(f"{usage}, not '{text}'.")
    return before.strip(), after.strip()


def parse_shape(text: str, usage: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,12}( *[x,] *\d{1,12})*", text, re.ASCII):
        raise ArgumentError(f"{usage}, and '{text}' is not a shape.")
    return tuple(map(int, re.findall(r"\d+", text)))


def output_path(arguments: argparse.Namespace, ending: str) -> Path:
    """Checked before any long work."""
    source = Path(arguments.file)
    path = Path(arguments.output or source.parent / f"{source.stem}{ending}")
    if path.suffix == ".slang" or (path.exists() and path.samefile(source)):
        raise ArgumentError(f"{path} would be overwritten. Choose another name with -o.")
    if path.exists() and not path.is_file():
        raise ArgumentError(f"{path} is not a file. Name one with -o.")
    if not path.parent.is_dir():
        raise ArgumentError(f"The folder {path.parent} does not exist.")
    return path


def write(path: Path, content: bytes) -> None:
    """All or nothing, so that a failure leaves any older file as it was."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".slang2drjit-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.write_bytes(content)
        partial.replace(path)
