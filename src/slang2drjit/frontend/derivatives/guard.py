"""Stand between a request for code and Slang, so that what comes back has right derivatives."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...model.errors import CompileError, GradientError
from ..outline import Definition
from ..sources import Snapshot, Unit
from . import clobbers, interfaces, library, refuse
from .calls import Lower
from .checkpoints import order_subscripts
from .collisions import sum_collisions
from .divisions import hide_divisions
from .marks import Probed, with_marks
from .probes import Check, lost_calls
from .program import Program
from .rewrite import rewrite

_Result = TypeVar("_Result")
_Compile = Callable[[Snapshot, bool], bytes]  # the flag says to watch for clobbers
_OPERATOR = re.compile(r"\b(fwd|bwd)_diff\b")


class Guard:
    """One for each compiler session. Checking a replacement takes time, so each waits for a use."""

    def __init__(
        self, add_file: Callable[[str], None], add_text: Callable[[str, str], None]
    ) -> None:
        self._add_file, self._add_text = add_file, add_text
        self._added: set[str] = set()

    def check(
        self, unit: Unit, files: Snapshot, compile_: Callable[[], _Result], read_views: bool = False
    ) -> _Result:
        """Compile with no derivative. That needs replacements only if Slang misses one of them."""
        while True:
            try:
                return compile_()
            except CompileError:
                if not self._provide(unit, files, read_views):
                    raise

    def _provide(self, unit: Unit, files: Snapshot, read_views: bool) -> bool:
        """Add the replacements that this source names. Returns whether any of them is new."""
        names = library.mentioned(_texts(unit, files))
        if read_views and any("loadUniform" in text for text in _texts(unit, files)):
            names.add(library.READ_VIEW_LOAD)
        if not (new := names - self._added):
            return False
        self._add_file("derivatives")
        for part, text in library.modules(new)._asdict().items():
            self._add_text(f"{part}{len(self._added)}", text)
        self._added |= new
        return True

    def generate(
        self,
        unit: Unit,
        files: Snapshot,
        appended: Mapping[str, str],
        builtins: Sequence[str],
        compile_: _Compile,
        check: Check,
        lower: Lower,
        expanded: Callable[[], Snapshot],
    ) -> bytes:
        asked, read_views = _operators(appended.values()), "read_views" in builtins
        if not (operators := asked | _operators(_texts(unit, files))):
            return self.check(unit, files, lambda: compile_(files, False), read_views)

        files = expanded()
        self._add_file("derivatives")
        self._provide(unit, files, read_views)
        read = partial(Program, lower=lower)
        program, forward = read(files), "fwd" in operators
        probed = with_marks(read, program, files, check)
        if probed.files != files:
            with suppress(CompileError):  # one cannot be differentiated, and is refused if reached
                return _derive(unit, probed, forward, compile_)
            probed = Probed(files, program, lost_calls(program, files, check))
        return _derive(unit, probed, forward, compile_)


def _derive(unit: Unit, probed: Probed, forward: bool, compile_: _Compile) -> bytes:
    files, program, calls = probed
    cleared = True
    if suspects := refuse.suspects(program, forward, calls):
        try:
            compile_(files | refuse.with_tripwires(program, suspects), False)
        except CompileError as error:
            refuse.raise_if_tripped(str(error), suspects)
            cleared = False
    try:
        code = _compile_mended(program, files, compile_)
    except CompileError as error:
        refuse.raise_if_remainder(str(error))
        raise
    if not cleared:  # the source is sound, but whether a suspect is reached stays unknown
        raise GradientError(suspects[0].message)
    if forward:
        refuse.raise_if_neural(program, code)
        interfaces.raise_if_misplaced(unit.path, code)
    if b"__device__ void s_bwdProp_" in code:
        text = order_subscripts(sum_collisions(code.decode(errors="surrogateescape")))
        return text.encode(errors="surrogateescape")
    return code


def _compile_mended(program: Program, files: Snapshot, compile_: _Compile) -> bytes:
    def attempt(shielded: Callable[[Definition], bool]) -> bytes:
        mended = {path: rewrite(program, o, shielded) for path, o in program.outlines.items()}
        try:
            return compile_(files | mended, True)
        except CompileError as error:
            if not (hidden := hide_divisions(mended, str(error))):
                raise
        return compile_(files | mended | hidden, True)

    try:
        return attempt(lambda _: False)
    except clobbers.Clobbered as fault:
        names = fault.args
    # The assignments may have been inlined from functions of other names.
    for shielded in (partial(clobbers.is_named, names=names), lambda _: True):
        with suppress(clobbers.Clobbered, CompileError):
            return attempt(shielded)
    outlines = program.outlines.items()
    places = (
        f"{path}:{outline.line(d.name_index)}: '{d.label}'"
        for path, outline in outlines
        for d in outline.definitions
        if clobbers.is_named(d, names)
    )
    raise GradientError(
        f"{next(places, ', '.join(names))}: Slang would differentiate this wrongly, where a part "
        "of a variable is assigned beside a branch or a loop. Make that assignment a statement "
        "of its own, or move it into a function. See docs/derivatives.md."
    )


def _texts(unit: Unit, files: Snapshot) -> list[str]:
    values = [value for _, value in unit.defines]
    return [*filter(None, files.values()), *values, *unit.slang_flags]


def _operators(texts: Iterable[str]) -> set[str]:
    return {operator for text in texts for operator in _OPERATOR.findall(text)}
