"""The intermediate representation that derivatives are made in, and its general passes."""
