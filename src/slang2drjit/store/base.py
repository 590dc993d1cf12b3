"""What code that runs kernels and functions knows of where their code comes from."""

from abc import ABC, abstractmethod

from ..signature import ModuleSignature


class Store(ABC):
    path: str  # of the module's main file
    signature: ModuleSignature
    specialises = True  # can build a kernel for the ranks and gradients of a call

    @abstractmethod
    def fetch(self, product: str, *arguments: object) -> bytes:
        """One built thing. `source.PRODUCTS` lists the kinds; the arguments are records."""
