"""The release, and those of others that an error tells users to install."""

__version__ = "0.1.0"

# As in pyproject.toml.
DRJIT, SLANGPY = "drjit>=1.5,<1.6", "slangpy==0.43.1"
OLDEST_SLANG = (2026, 12)  # the one in that slangpy
