"""Find local arrays that only hold a copy of a stored array, so that it can be read in place.

An array field comes as scalars, which are put in local memory if it is indexed at run time.
On a GPU, each thread would then copy all of it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ...ir.nodes import Function, Value, indices, walk
from .layout import Placed


def find_copies(function: Function, scalars: Mapping[Value, Placed]) -> dict[Value, Placed]:
    """`scalars` has the inputs that are stored. An element that is not yet set may read as any."""
    stores: dict[Value, list[Value]] = defaultdict(list)
    for node in walk(function.body):
        if isinstance(node, Value) and node.op == "store" and not node.args[0].data.zeroed:
            stores[node.args[0]].append(node)
    found: dict[Value, Placed] = {}
    for memory, own in stores.items():
        if place := _of_scalars(memory, own, scalars) or _of_another(memory, own, found):
            found[memory] = place
    return found


def _of_scalars(
    memory: Value, stores: Sequence[Value], scalars: Mapping[Value, Placed]
) -> Placed | None:
    """If its elements are set in order, from places that are evenly spaced."""
    if len(stores) < 2 or not all(x.args[-1] in scalars for x in stores):
        return None
    order = [tuple(k.data if k.known else None for k in indices(x)) for x in stores]
    first, second, *_ = places = [scalars[x.args[-1]] for x in stores]
    step = second.first - first.first
    is_even = all(x.first == first.first + k * step for k, x in enumerate(places))
    if not is_even or step < 1 or order != list(np.ndindex(memory.data.shape)):
        return None
    return first._replace(count=len(places), step=step)


def _of_another(
    memory: Value, stores: Sequence[Value], found: Mapping[Value, Placed]
) -> Placed | None:
    """If each element is set from the same element of such an array."""
    places = set()
    for store in stores:
        load = store.args[-1]
        is_alike = load.op == "load" and load.args[0].data.shape == memory.data.shape
        places.add(
            found.get(load.args[0]) if is_alike and indices(load) == indices(store) else None
        )
    return places.pop() if len(places) == 1 else None
