"""Write differentiable code in Slang; call it from Dr.Jit and Mitsuba."""
