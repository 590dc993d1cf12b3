"""Tell what is done through a pointer to an element of a view or a buffer.

Slang takes the address of `view[i]` for `view[i][k]`, whether that is then read or assigned to.
"""

import re
from collections import defaultdict

from ...frontend.cuda.expressions import Node
from ...frontend.cuda.syntax import Definition
from ...model.abi import ATOMIC, LOAD, STORE

ATOMIC_CALL = re.compile(r"atomic[A-Z]\w+|__slang_atomic_reduce_\w+")
COMPONENT_ADDRESS = "_slang_vector_get_element_ptr"


class Pointers:
    def __init__(self, definition: Definition) -> None:
        self._parents: dict[Node, Node] = {}
        self._uses: dict[str, list[Node]] = defaultdict(list)
        for node in definition.body.walk():
            self._parents |= dict.fromkeys(node.children, node)
            if node.kind == "name":
                self._uses[node.text].append(node)

    def operations(self, node: Node, is_pointer: bool = True) -> set[str]:
        """Follow an element outwards, until it is read, written, or its address is handed on."""
        while True:
            parent = self._parents[node]
            kind, first = parent.kind, parent.children[0]
            if kind == "prefix" and parent.text in ("&", "*"):
                # Only inline CUDA has `*(pointer)`, and it may bind that to a reference.
                if parent.text == "*" and node.kind == "group" and node.bare().kind != "prefix":
                    return {LOAD, STORE}
                is_pointer = parent.text == "&"
            elif kind in ("member", "index") and node is first:
                is_pointer = False
            elif kind == "call" and first.text == COMPONENT_ADDRESS and node is parent.children[1]:
                is_pointer = True
            elif kind == "declare" and is_pointer:
                return set().union(*map(self.operations, self._uses[parent.text]))
            elif kind == "call" and is_pointer and ATOMIC_CALL.fullmatch(first.text):
                return {ATOMIC} if node is parent.children[1] else {LOAD, STORE}
            elif kind == "assign" and parent.text == "=" and node is first and not is_pointer:
                return {STORE}
            elif kind != "group":
                changes = kind in ("assign", "call") or parent.text in ("++", "--")
                return {LOAD, STORE} if is_pointer or (changes and node is first) else {LOAD}
            node = parent
