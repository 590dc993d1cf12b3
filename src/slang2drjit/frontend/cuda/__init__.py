"""Read the CUDA that Slang generates."""
