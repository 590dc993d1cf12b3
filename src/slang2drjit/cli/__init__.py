"""The command line. Only the commands that need Dr.Jit import it, so `doctor` always starts."""
