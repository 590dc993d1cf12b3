"""What a row of the table is made of."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

# A side is named after its peer; "peer/variant" is another way to use that peer.
OURS, UNCHECKED = "slang2drjit", "slang2drjit/unchecked"
SLANG = Path(__file__).parent / "slang"


def peer_of(side: str) -> str:
    return side.partition("/")[0]


@dataclass(frozen=True)
class Source:
    """A Slang file as both we and slangtorch load it. It may import the files beside it."""

    path: Path
    defines: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class Context:
    """The choices of one run, as a side sees them."""

    backend: str
    peers: tuple[str, ...]
    rounds: int
    work: Path
    bounds_check: str = "warn"
    # Told which side runs next, so that a crash or a hang can be put down to it.
    announce: Callable[[str], None] = lambda side: None
    # Sides that have already failed on this row, with the reason.
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def ad(self) -> Any:
        return importlib.import_module(f"drjit.{self.backend}.ad")

    def wants(self, side: str) -> bool:
        return peer_of(side) in (OURS, *self.peers)


@dataclass
class Trial:
    """One side, ready to be timed.

    `step(setting)` queues all the work and returns its arrays by name; those that the reference
    also has are compared. With `prepare`, the timed call is `step(prepare(setting))`, and `prepare`
    is not timed, and nor is `comparable`, which puts a step's results into the reference's form.
    The fastest of `settings` is used.
    """

    step: Callable[[Any], dict[str, Any]]
    settings: Sequence[Any] = (None,)
    prepare: Callable[[Any], Any] | None = None
    comparable: Callable[[dict[str, Any]], dict[str, Any]] = dict


Side = Callable[[Context, Any], Trial]


@dataclass
class Row:
    """Either `sides` to time against each other, or a `measure` of its own.

    `measure(context)` returns {"sides": {name: {"seconds": ...}}, "checks": [check(...)]}.
    """

    name: str
    title: str
    # Our time over a side's, at most.
    targets: dict[str, float] = field(default_factory=dict)
    backends: tuple[str, ...] = ("cuda",)
    # `OURS` is also run as `UNCHECKED`; it passes `context.bounds_check` to loadModule.
    sides: dict[str, Side] = field(default_factory=dict)
    # `inputs(size)` makes the host data that every side gets. `tenth` is the size with a tenth of
    # the work, to measure growth.
    inputs: Callable[[int], Any] = lambda size: size
    size: int = 0
    tenth: int | None = None
    # Results in higher precision. Without it, the peers are compared with us.
    reference: Callable[[Context, Any], dict[str, Any]] | None = None
    tolerance: float = 1e-4
    peer_tolerance: float = 1e-3
    # The fewest bytes that must be read and written; a device copy of as many is the limit.
    traffic: Callable[[Any], int] | None = None
    # What slangtorch must build, which is done for all rows at once before any timing.
    builds: Sequence[Source] = ()
    measure: Callable[[Context], dict[str, Any]] | None = None
    # Of Dr.Jit's pool, which our CPU kernels use too. By default there is one for each core.
    threads: int | None = None

    def and_on_one_thread(self) -> list["Row"]:
        """Warp runs a CPU kernel on one thread, so only the second row compares like with like."""
        name, title = f"{self.name}_one_thread", f"{self.title}, on one thread"
        return [self, replace(self, name=name, title=title, threads=1, tenth=None, targets={})]


def check(what: str, value: float, limit: float | None) -> dict[str, Any]:
    return {"what": what, "value": value, "limit": limit, "met": limit is None or value <= limit}


def failure(error: BaseException) -> dict[str, str]:
    return {"failure": f"{type(error).__name__}: {error}"}
