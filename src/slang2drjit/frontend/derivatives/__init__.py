"""Mend, or refuse, the derivatives that Slang gets wrong. docs/derivatives.md lists them."""
