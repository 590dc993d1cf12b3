"""Kernels: bind arguments, allocate outputs, launch, differentiate."""
