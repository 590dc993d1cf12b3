"""Write a function as a shader for other programs to run, and draw a preview of it."""
