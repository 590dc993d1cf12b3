"""Plain Slang functions, as operations within the caller's Dr.Jit kernel."""
