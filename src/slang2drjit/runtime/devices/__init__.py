"""Loads built code and launches it, in order with Dr.Jit's own work."""
