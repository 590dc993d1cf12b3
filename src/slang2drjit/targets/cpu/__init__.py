"""Compile a kernel's CUDA for the CPU."""
