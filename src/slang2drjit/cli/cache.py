"""`slang2drjit cache`."""

import argparse

from ..build.store import cache
from ..model.errors import Error


def run(arguments: argparse.Namespace) -> None:
    folder, entries = cache.folder(), cache.entries()
    size = f"{sum(size for _, size, _ in entries) / 2**20:.1f} MiB"
    if arguments.action == "info":
        print(f"folder   {folder}\nentries  {len(entries)}")
        print(f"size     {size} of {cache.limit_bytes() / 2**20:g} MiB")
        return
    cache.evict(-1)
    if left := set(entries) & set(cache.entries()):
        raise Error(f"{len(left)} entries in {folder} could not be removed. Check its permissions.")
    print(f"Removed {len(entries)} entries ({size}) from {folder}")
