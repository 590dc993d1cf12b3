"""Find which of a kernel's loads may see its own stores, and which the reverse sweep makes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...model import abi
from .flow import ELEMENT, READ_ELEMENT, Instance, Site

_REVERSE_SWEEP = "s_bwdProp_"


@dataclass
class Order:
    """Sets of handles, for a stretch of code."""

    loads: set[int] = field(default_factory=set)
    stores: set[int] = field(default_factory=set)
    overwritten: set[int] = field(default_factory=set)  # a store may follow a load
    read_back: set[int] = field(default_factory=set)  # a load may follow a store
    reread: set[int] = field(default_factory=set)  # the reverse sweep loads

    def extend(self, steps: Iterable["Order"]) -> "Order":
        for step in steps:
            self.overwritten |= step.overwritten | (self.loads & step.stores)
            self.read_back |= step.read_back | (self.stores & step.loads)
            self.reread |= step.reread
            self.loads |= step.loads
            self.stores |= step.stores
        return self


def find_order(instances: Sequence[Instance]) -> Order:
    """Of the last instance. Callees come before their callers, except in a recursion."""
    sites = [_of_site(site) for instance in instances for site in instance.sites.values()]
    any_order = Order().extend(sites * 2)
    found: dict[Instance, Order] = {}
    for instance in instances:
        steps = {node: _of_site(site) for node, site in instance.sites.items()}
        steps |= {node: found.get(callee, any_order) for node, callee in instance.calls.items()}
        nodes = sorted((n for n, s in steps.items() if s.loads or s.stores), key=lambda n: n.end)
        order = found[instance] = Order().extend(steps[node] for node in nodes)
        for loop in instance.definition.body.walk() if nodes else ():
            if loop.kind == "loop":
                trip = Order().extend(steps[n] for n in nodes if loop.start < n.start < loop.end)
                order.overwritten |= trip.loads & trip.stores
                order.read_back |= trip.loads & trip.stores
        if instance.definition.name.startswith(_REVERSE_SWEEP):
            order.reread |= order.loads
    return found[instances[-1]]


def _of_site(site: Site) -> Order:
    handles = set(site.handles)
    if site.operation in (ELEMENT, READ_ELEMENT):  # a pointer may be used at any later time
        stores = handles if site.operation == ELEMENT else set()
        return Order(handles, stores, overwritten=handles, read_back=handles)
    if site.operation in (abi.STORE, abi.ATOMIC):
        return Order(stores=handles)
    return Order(loads=handles) if site.operation == abi.LOAD else Order()
