"""A call that waits to be told its sizes."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from ...model.errors import warn
from ..devices.base import Triple
from . import geometry
from .automatic import automatic_sizes
from .launcher import Launcher, SizeRule


class Launchable(ABC):
    """Each method launches, and returns the outputs: one array, or a tuple of them."""

    __slots__ = ("_name", "_pending")

    _name: str
    _pending: bool

    @abstractmethod
    def _launch(self, sizes: SizeRule) -> Any: ...

    def _block_size(self) -> Triple | None:
        """The one that the source declares."""
        return None

    def launchRaw(self, blockSize: Any = None, gridSize: Any = None) -> Any:
        """Run `gridSize` blocks of `blockSize` threads. A compute shader needs only `gridSize`."""
        self._pending = False
        if blockSize is None:
            blockSize = self._block_size()
        try:
            # The rest is checked only the first time that these sizes are seen.
            plain = type(sum(blockSize + gridSize)) is int and type(blockSize) is tuple
        except TypeError:
            plain = False
        return self._launch(
            (blockSize, gridSize) if plain else geometry.check(blockSize, gridSize, self._name)
        )

    def launchTotal(self, blockSize: Any = None, totalSize: Any = None) -> Any:
        """Run enough whole blocks of `blockSize` threads to cover `totalSize`."""
        self._pending = False
        if blockSize is None:
            blockSize = self._block_size()
        return self._launch(geometry.covering(blockSize, totalSize, self._name))

    def autoLaunch(self, totalSize: int | tuple[int, ...] | None = None) -> Any:
        """Like `launchTotal`, with the block size chosen. By default, one thread per element."""
        self._pending = False
        return self._launch(partial(automatic_sizes, totalSize))

    def __del__(self) -> None:
        if self._pending:
            warn(
                f"{self._name}() was called but never launched. Follow the call with .launchRaw(), "
                ".launchTotal() or .autoLaunch().",
                RuntimeWarning,
            )


class KernelCall(Launchable):
    __slots__ = ("arguments", "launcher", "packed", "scalars", "views")

    def __init__(
        self, launcher: Launcher, views: list[Any], scalars: list[Any], arguments: dict[str, Any]
    ) -> None:
        self._name = launcher.plan.name
        self._pending = False
        # A number that is out of range is refused now, before there is a call to drop.
        self.packed = launcher.plan.scalars.pack(scalars) if scalars else b""
        self._pending = True
        self.launcher, self.views = launcher, views
        self.scalars, self.arguments = scalars, arguments

    def _block_size(self) -> Triple | None:
        shader = self.launcher.plan.declaration.kernel.shader
        return shader.threads if shader else None

    def _launch(self, sizes: SizeRule) -> Any:
        launcher, views = self.launcher, self.views
        if launcher.bind_again and self.arguments:  # an entry point's calls have none, and are new
            launcher, views, self.scalars = launcher.bind_again(self.arguments)
            self.launcher, self.views = launcher, views
            self.packed = launcher.plan.scalars.pack(self.scalars)
        shortcut = launcher.shortcut
        if shortcut and (output := shortcut.launch(views, self.packed, sizes)) is not None:
            return output
        return launcher.launch(views, self.scalars, self.arguments, sizes)
