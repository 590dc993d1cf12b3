"""Write Python that traces Dr.Jit operations."""
