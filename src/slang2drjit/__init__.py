"""Write differentiable code in Slang; call it from Dr.Jit and Mitsuba."""

import importlib
from typing import TYPE_CHECKING

from .errors import (
    ArgumentError,
    BoundsError,
    BoundsWarning,
    BundleError,
    CompileError,
    Error,
    GradientError,
    GradientWarning,
    LaunchError,
    UnsupportedCapability,
)
from .version import __version__ as __version__

# These load on first use: the compiler's process imports this package, and must not load Dr.Jit.
# No submodule may have one of these names, since importing it would hide the function.
_HOMES = {
    "capabilities": "features",
    "loadBundle": "module",
    "gradcheck": "differences",
    "loadModule": "module",
    "loadSource": "module",
    "synchronize": "checks",
    "tune": "kernels.tuning",
    "withBackward": "kernels.by_hand",
}

if TYPE_CHECKING:
    from . import mitsuba as mitsuba
    from .checks import synchronize
    from .differences import gradcheck
    from .features import capabilities
    from .kernels.by_hand import withBackward
    from .kernels.tuning import tune
    from .module import loadBundle, loadModule, loadSource
else:

    def __getattr__(name):
        if name == "mitsuba":
            return importlib.import_module(".mitsuba", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]

    def __dir__():
        return __all__


__all__ = [
    "ArgumentError",
    "BoundsError",
    "BoundsWarning",
    "BundleError",
    "CompileError",
    "Error",
    "GradientError",
    "GradientWarning",
    "LaunchError",
    "UnsupportedCapability",
    "capabilities",
    "gradcheck",
    "loadBundle",
    "loadModule",
    "loadSource",
    "synchronize",
    "tune",
    "withBackward",
]
