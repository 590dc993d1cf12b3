"""Compile with Slang. This runs inside the worker; its public methods are the worker's requests."""

import ctypes
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from ...model.errors import CompileError
from ...model.signature import ModuleSignature
from .. import shipped
from ..expansion import CHANGES_CODE, EXPANDED, PREPARED, expand
from ..initial_values import with_initial_values
from ..markers.attributes import without_marks
from ..markers.edits import HAS_OPERATOR, HAS_RULE, Marking
from ..markers.fields import Fields
from ..markers.operators import OPERATORS
from ..markers.shells import ALL_RULES, RULES_HERE
from ..nesting import check_nesting
from ..prepare import find_entry_points, prepare, without_macros
from ..sources import Snapshot, Unit, cuda_headers, disguise
from . import diagnostics, libraries, shaders
from .binding import Binding, decode, encode, method, take_blob
from .files import FileSystem, Writer
from .install import check_version
from .instances import Instances
from .reflection import Reflection

_R = TypeVar("_R", bound=Reflection)
_BUILTINS = Path(__file__).parent.parent / "builtins"
_SLANG_LANGUAGE, _CUDA_LANGUAGE = 1, 6
_SET_PRELUDE, _GET_PRELUDE = 11, 12
_STANDARD_OUTPUT = 1

# Reflection cannot see built-in attributes, and a kernel cannot be called from a wrapper. So
# macros turn these names into the ones that builtins/ declares.
_RENAMED = {
    "CUDAKernel": "S2DKernel",
    "CudaKernel": "S2DKernel",
    "TorchEntryPoint": "S2DTorchEntry",
    "AutoPyBindCUDA": "S2DUnused",
    "PyExport": "S2DPyExport",
    "DiffTensorView": "S2DDiffTensorView",
    "ConstantBuffer": "S2DConstantBuffer",
    "ParameterBlock": "S2DParameterBlock",
    "TextureBuffer": "S2DTextureBuffer",
    "WaveTangledVector": "S2DWaveTangledVector",  # see modules/slang2drjit/wave_vectors.slang
}
_CHECK_ONLY = ("-target", "cuda", "-no-codegen")
# Without line markers between statements, Slang moves the read in `v = a[top]; top--;` to the end.
_CUDA = ("-target", "cuda", "-g1")
_FLAGS = (
    "-matrix-layout-row-major",  # the default differs between Slang's API and its command line
    "-experimental-feature",  # for `import slang.neural`
)


class Session:
    def __init__(self, library: str, session: int) -> None:
        self._slang = Binding(library)
        check_version(library, self._slang.text("spGetBuildTagString"))
        self._install = os.path.dirname(library)
        self._session = session
        self._builtins: set[str] = set()
        self._add_builtins("attributes", "gradients")
        self._marked = functools.lru_cache(maxsize=16)(self._mark)
        self._library = functools.cache(lambda paths: libraries.source(paths, self.expand))
        self._expanded = functools.lru_cache(maxsize=16)(self._find_expansions)
        blob = ctypes.c_void_p()
        method(self._session, _GET_PRELUDE, "int", _CUDA_LANGUAGE, ctypes.byref(blob))
        self._prelude = take_blob(blob.value or 0)
        method(self._session, _SET_PRELUDE, "int", _CUDA_LANGUAGE, "")

    def cuda_prelude(self, *_: object) -> bytes:
        """The header that generated CUDA needs. `kernel` leaves it out."""
        return self._prelude

    def describe(self, unit: Unit) -> tuple[ModuleSignature, Snapshot, str]:
        """Check a module on disk. Returns what it declares, all that it read, and warnings."""
        check_nesting(unit)
        files: Snapshot = {}
        try:
            return self._describe(unit, files)
        except CompileError as error:
            if not any(map(shipped.texture_modules, files.values())):
                raise
            cause = diagnostics.explain_textures(str(error))
        # A library that wants more of textures than ours have still loads, for its other parts.
        files = {unit.path: unit.read(unit.path), shipped.STOCK_TEXTURES: None}
        return self._describe(unit, files, cause)

    def _describe(
        self, unit: Unit, files: Snapshot, why_no_textures: str = ""
    ) -> tuple[ModuleSignature, Snapshot, str]:
        """The files are found by compiling them, and can be marked only once they are known."""
        shown: Snapshot = {}
        while True:
            try:
                with self._compile(unit, files, _CHECK_ONLY, shown, record=True) as request:
                    if shown or not _mentions(unit, files, HAS_RULE):
                        signature = self._reflect(Reflection, request, unit, files).module(
                            why_no_textures
                        )
                        warnings = self._diagnostics(request, unit)
                        break
            except CompileError:
                if self._checked(unit, files) == shown or not _needs_another_try(unit, files):
                    raise
            shown = self._checked(unit, files)
        cuda_headers(unit, files, record=True)
        return find_entry_points(signature, files), files, warnings

    def instantiate(
        self, unit: Unit, files: Snapshot, name: str, argument_types: Sequence[str] | None
    ) -> ModuleSignature:
        with self._compile(unit, files, _CHECK_ONLY, self._checked(unit, files)) as request:
            return self._reflect(Instances, request, unit, files).find(name, argument_types)

    def _reflect(self, kind: type[_R], request: int, unit: Unit, files: Snapshot) -> _R:
        return kind(self._slang, request, files, functools.cache(lambda: self.expand(unit, files)))

    def _checked(self, unit: Unit, files: Snapshot) -> Snapshot:
        """What to show Slang of a module, for it to check custom derivatives too."""
        has_derivatives = any(_mentions(unit, files, x) for x in (HAS_OPERATOR, HAS_RULE))
        return (
            self._marked(unit, *files.items())[0] if has_derivatives else self._plain(unit, files)
        )

    def _plain(self, unit: Unit, files: Snapshot) -> Snapshot:
        expanded = self.expand(unit, files).items()
        return {path: text and without_marks(_prepared(text)) + PREPARED for path, text in expanded}

    def _mark(self, unit: Unit, *files: tuple[str, str | None]) -> tuple[Snapshot, Fields]:
        self._add_builtins("marks")
        own = {p: _prepared(t) + PREPARED for p, t in self.expand(unit, dict(files)).items() if t}
        others: dict[str, str] = {}
        for paths in libraries.imported(dict(files), self._install):
            others |= self._library(paths)
        marking = Marking(own | others, others.keys())
        return dict(marking.texts), marking.fields

    def kernel(
        self,
        unit: Unit,
        files: Snapshot,
        appended: Mapping[str, str],
        derivative: bool,
        initial: tuple[str, tuple[str, ...], str] | None = None,
    ) -> tuple[bytes, Fields | None]:
        """CUDA for the text `appended` to some of the files. With fields, it has markers in it.

        `initial` has the arguments of `with_initial_values`.
        """
        if derivative or _mentions(unit, files, HAS_OPERATOR):
            shown, fields = self._marked(unit, *files.items())
        else:
            shown, fields = self._plain(unit, files), None
        if initial:
            shown = with_initial_values(shown, *initial)
        has_rules = fields and any("s2d_has_rules" in text for text in filter(None, shown.values()))
        appended = {
            p: t.replace(RULES_HERE, ALL_RULES * bool(has_rules)) for p, t in appended.items()
        }
        ours = {path: without_macros(text, unit, files) for path, text in appended.items()}
        shown = {path: text and text + ours.get(path, "") for path, text in shown.items()}
        with self._compile(unit, files, _CUDA, shown) as request:
            return self._code(request, unit), fields

    def shader(self, text: str, target: str) -> bytes:
        """Compile generated Slang that imports nothing."""
        return shaders.compile_text(self._slang, self._session, text, target)

    def _code(self, request: int, unit: Unit) -> bytes:
        code = take_blob(self._slang.output("spGetTargetCodeBlob", request, 0))
        if not code:
            raise CompileError(self._diagnostics(request, unit) or f"{unit.path}: no code.")
        return code

    def expand(self, unit: Unit, files: Snapshot) -> Snapshot:
        """The same module with no macros or conditions, and the same line numbers."""
        return files | self._expanded(unit, *files.items())

    def _find_expansions(self, unit: Unit, *files: tuple[str, str | None]) -> Snapshot:
        def preprocess(path: str, marked: Snapshot) -> str:
            output = Writer()
            with self._compile(replace(unit, path=path), marked, ("-E",), output=output):
                return decode(bytes(output.data))

        return expand(unit, dict(files), _prepared, preprocess)

    def _add_builtins(self, *names: str) -> None:
        for name in names:
            if name not in self._builtins:
                text = (_BUILTINS / f"{name}.slang").read_text(encoding="utf-8")
                self._slang.integer("spAddBuiltins", self._session, f"s2d_{name}", text)
                self._builtins.add(name)

    @contextmanager
    def _compile(
        self,
        unit: Unit,
        files: Snapshot,
        flags: Sequence[str],
        shown: Snapshot | None = None,
        record: bool = False,
        output: Writer | None = None,
    ) -> Iterator[int]:
        """Slang reads what is `shown` in place of those files, and others without their marks."""
        slang = self._slang
        file_system = FileSystem(slang, lambda path: self._load(unit, files, shown, path, record))
        request = slang.pointer("spCreateCompileRequest", self._session)
        try:
            slang.integer("spSetFileSystem", request, file_system.address)
            given = unit.slang_flags if record else _lenient(unit.slang_flags)
            own = (disguise(flag) if flag[:2] == "-I" else flag for flag in given)
            words = [encode(word) for word in (*flags, *_FLAGS, *own)]
            array = (ctypes.c_char_p * len(words))(*words)
            if slang.integer("spProcessCommandLineArguments", request, array, len(words)) < 0:
                raise CompileError(f"extraSlangFlags: {self._diagnostics(request, unit)}")
            renamed = _RENAMED
            if output:  # it will be read as the user's source, so names stay as they are
                slang.integer("spSetWriter", request, _STANDARD_OUTPUT, output.address)
                renamed = {name: name for name in _RENAMED}
            elif record and not shown:  # with no shells yet, Slang might crash on these
                renamed = renamed | dict.fromkeys(OPERATORS, "s2d_undefined")
            for name, value in (*renamed.items(), *unit.defines):
                slang.integer("spAddPreprocessorDefine", request, name, value)
            for folder in (*unit.include_paths, shipped.FOLDER):
                slang.integer("spAddSearchPath", request, disguise(folder))
            index = slang.integer("spAddTranslationUnit", request, _SLANG_LANGUAGE, "s2d_main")
            slang.integer("spAddTranslationUnitSourceFile", request, index, disguise(unit.path))
            failed = slang.integer("spCompile", request) < 0
            if file_system.error:
                raise file_system.error
            if failed:
                messages = diagnostics.place_views(self._diagnostics(request, unit), files)
                messages = diagnostics.explain_stages(messages, files)
                raise CompileError(diagnostics.as_written(messages, files))
            yield request
        finally:
            slang.integer("spDestroyCompileRequest", request)

    def _load(
        self, unit: Unit, files: Snapshot, shown: Snapshot | None, path: str, record: bool
    ) -> bytes | None:
        text = (shown or {}).get(path)
        if path.endswith(".slang-module"):
            # Only Slang's own precompiled modules; a user's could be older than its source.
            standard = path.startswith(self._install + os.sep) and os.path.isfile(path)
            is_shown = path.removesuffix("-module") in (shown or ())
            return Path(path).read_bytes() if standard and not is_shown else None
        if text and (shipped.is_shipped(path) or path.startswith(self._install + os.sep)):
            return encode(unit.without_defines(text))
        if shipped.is_shipped(path) and path not in files:
            return shipped.read(path, unit)
        if record and path not in files and text is None:
            files[path] = unit.read(path)
        if text is None and (text := files.get(path)) and shown is not None:
            text = without_marks(_prepared(text)) + PREPARED
        if text is None:
            return None
        text += shipped.implied_imports(text, shipped.STOCK_TEXTURES not in files)
        text = unit.without_defines(text) if unit.macros and EXPANDED in text else _prepared(text)
        # Slang takes files of one name and content for the same file, wherever they are.
        return encode(f"{text}\n// {os.path.dirname(path)!a}\n")

    def _diagnostics(self, request: int, unit: Unit) -> str:
        output = self._slang.text("spGetDiagnosticOutput", request)
        return diagnostics.tidy(output, unit)


def _mentions(unit: Unit, files: Snapshot, pattern: re.Pattern[str]) -> bool:
    texts = (*filter(None, files.values()), *dict(unit.defines).values(), *unit.slang_flags)
    return any(map(pattern.search, texts))


def _needs_another_try(unit: Unit, files: Snapshot) -> bool:
    """A module may fail only because its macros are not expanded, or its shells are missing."""
    return bool(unit.macros) or any(_mentions(unit, files, x) for x in (CHANGES_CODE, HAS_OPERATOR))


def _prepared(text: str) -> str:
    return text if PREPARED in text else prepare(text)


def _lenient(flags: Sequence[str]) -> list[str]:
    """Warnings are errors only at load: later builds hold code of ours, which may cause some."""
    pairs = pairwise(("", *flags))
    return [flag for before, flag in pairs if "-warnings-as-errors" not in (before, flag)]
