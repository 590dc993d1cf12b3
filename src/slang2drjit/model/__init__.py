"""The records that every other part shares: signatures, the kernel ABI, errors and limits."""
