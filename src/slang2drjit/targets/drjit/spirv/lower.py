"""The passes, in order.

read       reader.py   binary to types, globals and blocks; nested loops' arrays are put in order
mend       mend.py     gradients that Slang would overwrite are summed
order      flow.py     blocks to sequences and loops
inline     inline.py   calls inlined, values split into scalars, constants folded, loops unrolled
count      trips.py    bounds of loops; checks that cannot fail are dropped
tidy       tidy.py     loops carry less; last of all, multiply-adds are fused
vary       varying.py  which values need a derivative
derive     derive.py   forward or reverse mode, for code that Slang does not differentiate
prune      prune.py    dead code dropped
emit       emit.py     Python source
"""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ....model.errors import CompileError, Error
from .builder import Builder
from .copier import Copier, Refolder
from .inline import Context, Inliner
from .ir import Program
from .limits import Malformed, Refusal
from .mend import mend
from .prune import prune
from .reader import read
from .tidy import tidy_loops
from .trips import count_trips

# The passes do not check each id and type before they use it; bad ones end in one of these.
_SYMPTOMS = (
    Malformed,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    StopIteration,
    struct.error,
)


@contextmanager
def own_errors() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except RecursionError:
        raise Refusal("its calls, loops and types nest too deeply") from None
    except _SYMPTOMS as error:
        raise CompileError(f"Slang's SPIR-V cannot be lowered: {error!r}") from error


def lower(binary: bytes, context: Context) -> Program:
    with own_errors():
        program = prune(Inliner(mend(read(binary)), context).run())
        if facts := count_trips(program):
            program = prune(Refolder(Builder(), facts).program(program))
        return tidy_loops(program)


def poisoned(program: Program) -> Program:
    """Outputs become NaN in the lanes where a check has failed."""
    b = Builder()
    copy = Copier(b).program(program)
    passed = b("eq", copy.fault[0], 0)
    outputs = [x if x.known else b("select", passed, x, math.nan) for x in copy.outputs]
    return Program(b.body, outputs, copy.fault)
