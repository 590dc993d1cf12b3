"""Write differentiable code in Slang; call it from Dr.Jit and Mitsuba."""

import importlib
from typing import TYPE_CHECKING

from .model.errors import (
    ArgumentError,
    BoundsError,
    BoundsWarning,
    BundleError,
    CompileError,
    Error,
    GradientError,
    GradientWarning,
    LaunchError,
    NaNError,
    UnsupportedCapability,
)
from .model.version import __version__ as __version__

# These load on first use: the compiler's process imports this package, and must not load Dr.Jit.
# No submodule may have one of these names, since importing it would hide the function.
_HOMES = {
    "capabilities": "api.features",
    "export": "api.export",
    "loadBundle": "api.module",
    "grad": "api.gradient",
    "gradcheck": "api.gradcheck",
    "loadModule": "api.module",
    "loadSource": "api.module",
    "synchronize": "api.waiting",
    "tune": "runtime.kernels.tuning",
    "withBackward": "runtime.kernels.by_hand",
}

if TYPE_CHECKING:
    from . import mitsuba as mitsuba
    from .api.export import export
    from .api.features import capabilities
    from .api.gradcheck import gradcheck
    from .api.gradient import grad
    from .api.module import loadBundle, loadModule, loadSource
    from .api.waiting import synchronize
    from .runtime.kernels.by_hand import withBackward
    from .runtime.kernels.tuning import tune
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


def load_ipython_extension(shell: object) -> None:
    """`%load_ext slang2drjit` calls this."""
    from .api.notebook import register

    register(shell)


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
    "NaNError",
    "UnsupportedCapability",
    "capabilities",
    "export",
    "grad",
    "gradcheck",
    "loadBundle",
    "loadModule",
    "loadSource",
    "synchronize",
    "tune",
    "withBackward",
]
