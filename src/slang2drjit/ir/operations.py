"""Every kind of value, by what it may do besides giving a result."""

# These stand in no body.
FREE = frozenset(("const", "undefined", "input", "global", "phi", "result"))

MATH = frozenset(
    """abs acos acosh asin asinh atan atan2 atanh ceil cos cosh exp exp2 floor fma fmod frac log
    log10 log2 max min pow remainder round rsqrt sin sinh sqrt tan tanh trunc""".split()  # noqa: SIM905
)
COMPARISONS = frozenset(("eq", "ne", "lt", "le"))

# The result depends on the arguments alone.
PURE = {
    *MATH,
    *COMPARISONS,
    *("add", "sub", "mul", "div", "neg", "quotient", "modulo", "shl", "shr", "xor", "not"),
    *("and", "or"),  # of bools, the second argument may be undefined where the first decides
    "select",  # (condition, if true, if false); the other may be undefined
    *("cast", "bitcast", "trailing_zeros"),
    *("clamp", "copysign", "length"),
    "unit",  # (x, length): their quotient, with no slope where the length is zero
    "tie",  # (y, *candidates): y, which is one of them; those that equal it share its slope
    "stop",  # its argument, with no derivative
    "carry",  # (x, y): the value of x with the derivative of y
    "sum",  # adds two derivatives
    "scale",  # (derivative, factor): their product, but zero if the derivative is
    "chain",  # (derivative, slope): their product, but zero if either is
    "text",  # the C++ expression in `data`, with @0@, @1@... for the arguments
    "pack",  # a C++ struct, vector or array; `data` has the path of each argument in it
    "field",  # the part of such a value at the path in `data`
}

# The result depends on memory too. It can be left out if it is not used.
READS = {
    "alloc",
    "active_mask",  # until masks.py replaces it
    "load",  # (memory, *indices)
    "view_load",  # (view, gradient view, *indices); `data` is "once", "plain" or ""
    "tangent",  # (gradient view, *indices)
    "read",  # the C++ lvalue in `data`
    "output",  # (foreign): what it left in the argument numbered `data`
    "logged",  # (x, log, index): x, which a replay reads from the log instead
}

EFFECTS = {
    "store",  # (memory, *indices, x)
    "update",  # (memory, *indices, *operands): an atomic; `data` is a Foreign with its name
    "clear",  # (shared memory): all threads of the block set it to zero together
    "view_store",  # (view, gradient view, *indices, x); `data` as for view_load
    "view_add",  # (view, gradient view, *indices, x): an atomic; `data` as for update
    *("set_tangent", "accumulate"),  # (gradient view, *indices, x); `data`: element, "once"
    "take",  # (gradient view, *indices): reads a gradient and leaves zero
    "write",  # (*arguments, x): stores x by the C++ statement in `data`
    "barrier",  # `data` is "block", "counted" or "warp"; the last has a mask
    "rendezvous",  # see autodiff/barriers.py
    "wave",  # (mask, x[, lane or lanes]); `data` names the operation
    "foreign",  # `data` is a Foreign
    "print",  # (active, *numbers): `data` is a format of `dr.print`; only in functions
    "check",  # (failed, index): reports the index if it failed; `data` says of what
}

ALL = FREE | PURE | READS | EFFECTS
