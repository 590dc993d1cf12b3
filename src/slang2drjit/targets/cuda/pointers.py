"""Tell which pointers to a view's element are only read through.

Slang takes the address of `view[i]` for `view[i][k]`, whether that is then read or assigned to.
"""

from collections import defaultdict

from ...frontend.cuda.expressions import Node
from ...frontend.cuda.syntax import Definition

COMPONENT_ADDRESS = "_slang_vector_get_element_ptr"


class Pointers:
    def __init__(self, definition: Definition) -> None:
        self._parents: dict[Node, Node] = {}
        self._uses: dict[str, list[Node]] = defaultdict(list)
        for node in definition.body.walk():
            self._parents |= dict.fromkeys(node.children, node)
            if node.kind == "name":
                self._uses[node.text].append(node)

    def is_only_read(self, node: Node) -> bool:
        """Follow a pointer outwards, until what it leads to is read, written or handed on."""
        is_pointer = True
        while True:
            parent = self._parents[node]
            kind, first = parent.kind, parent.children[0]
            if kind == "prefix" and parent.text in ("&", "*"):
                # Only inline CUDA has `*(pointer)`, and it may bind that to a reference.
                if parent.text == "*" and node.kind == "group":
                    return False
                is_pointer = parent.text == "&"
            elif kind in ("member", "index") and node is first:
                is_pointer = False
            elif kind == "call" and first.text == COMPONENT_ADDRESS and node is parent.children[1]:
                is_pointer = True
            elif kind == "declare" and is_pointer:
                return all(map(self.is_only_read, self._uses[parent.text]))
            elif kind != "group":
                changes = kind in ("assign", "call") or parent.text in ("++", "--")
                return not is_pointer and not (changes and node is first)
            node = parent
