"""Make Mitsuba plugins of Slang structs. Mitsuba is imported only when one is registered."""

import functools
from collections.abc import Callable
from typing import Any

from ..model.errors import ArgumentError, UnsupportedCapability
from ..runtime.values.structs import StructValue

__all__ = [
    "registerBSDF",
    "registerEmitter",
    "registerMedium",
    "registerPhase",
    "registerSensor",
    "registerTexture",
]

# By name: which of Mitsuba's `register_...` functions takes it, and what makes an instance.
_plugins: dict[str, tuple[str, Callable[[Any], Any]]] = {}


def registerBSDF(name: str, struct: type, flags: Any = None) -> None:
    """Let scenes use `{"type": name, field: value, ...}` as a BSDF.

    `struct` is a module's struct with the methods `eval` (cosine included), `pdf` and `sample`.
    `flags` are the `mi.BSDFFlags` of its lobes; the default is one-sided glossy reflection.
    """
    checked = _check("registerBSDF", name, struct)
    from .bsdf import BSDFModel

    _register(name, "bsdf", BSDFModel(name, checked, flags).instance)


def registerTexture(name: str, struct: type) -> None:
    """The same for a texture: `float3 eval(float2 uv)`. It may take `float3 position` too."""
    checked = _check("registerTexture", name, struct)
    from .texture import TextureModel

    _register(name, "texture", TextureModel(name, checked).instance)


def registerEmitter(name: str, struct: type) -> None:
    """The same for an environment: `float3 radiance(float3 direction)`, towards the sky."""
    checked = _check("registerEmitter", name, struct)
    from .emitter import EmitterModel

    _register(name, "emitter", EmitterModel(name, checked).instance)


def registerPhase(name: str, struct: type) -> None:
    """The same for a phase function: `eval`, `sample`, and `pdf` if that is not `eval`."""
    checked = _check("registerPhase", name, struct)
    from .phase import PhaseModel

    _register(name, "phase", PhaseModel(name, checked).instance)


def registerMedium(name: str, struct: type) -> None:
    """The same for a medium: `density` and `albedo` at a position, and a `majorant`."""
    checked = _check("registerMedium", name, struct)
    from .medium import MediumModel

    _register(name, "medium", MediumModel(name, checked).instance)


def registerSensor(name: str, struct: type) -> None:
    """The same for a camera: `ray`, from a point on the film to a ray in camera space."""
    checked = _check("registerSensor", name, struct)
    from .sensor import SensorModel

    _register(name, "sensor", SensorModel(name, checked).instance)


def _check(function: str, name: object, struct: object) -> type[StructValue]:
    try:
        import mitsuba
    except ImportError as error:
        raise UnsupportedCapability(f"{function} needs Mitsuba: pip install mitsuba") from error
    _check_variant(function, mitsuba.variant())
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"{function}: the plugin's name must be a string, not {name!r}.")
    # Mitsuba loads its own plugins on first use, which would replace this one without a word.
    existing = mitsuba.PluginManager.instance().plugin_type(name)
    if existing != mitsuba.ObjectType.Unknown and name not in _plugins:
        raise ArgumentError(f"{function}: Mitsuba has a plugin called '{name}'. Use another name.")
    if not (isinstance(struct, type) and issubclass(struct, StructValue)):
        raise ArgumentError(
            f"{function} takes a struct type, such as module.Material, but got {struct!r}."
        )
    return struct


def _check_variant(subject: str, variant: str | None) -> None:
    if not variant or not variant.startswith(("cuda_", "llvm_")) or variant.endswith("_double"):
        raise UnsupportedCapability(
            f"{subject} needs a cuda or llvm variant of Mitsuba in single precision, because Slang "
            f"code runs as part of a Dr.Jit kernel. The current one is {variant}. "
            "Call mi.set_variant first."
        )


def _register(name: str, kind: str, make: Callable[[Any], Any]) -> None:
    import mitsuba

    _plugins[name] = kind, make
    _install()
    mitsuba.detail.add_variant_callback(_install)


def _install(*_variants: str | None) -> None:
    """Mitsuba keeps its plugins apart for each variant."""
    import mitsuba

    for name, (kind, make) in _plugins.items():
        construct = functools.partial(_construct, name, mitsuba.variant(), make)
        getattr(mitsuba, f"register_{kind}")(name, construct)


def _construct(name: str, variant: str, make: Callable[[Any], Any], props: Any) -> Any:
    _check_variant(f"The plugin '{name}'", variant)
    return make(props)
