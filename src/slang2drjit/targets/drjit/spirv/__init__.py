"""Lower SPIR-V to Python source over Dr.Jit operations. `lower.py` lists the passes."""
