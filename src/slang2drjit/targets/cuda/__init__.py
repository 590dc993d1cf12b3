"""Turn the CUDA C++ that Slang generates into a launchable, checked translation unit."""
