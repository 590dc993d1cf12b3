"""Seeded random Slang programs. Each one is written for a type `real`, float or double.

A program is `real3 program(real3 x, real k, int n, out int count)` and its helpers. `@` stands
for the derivative attribute of `program`, and `$` for that of a helper. Integers never overflow
unless they are unsigned, indices are in range, and every operation is used within its domain.
"""

import random

TYPES = """
typealias real2 = vector<real, 2>;
typealias real3 = vector<real, 3>;
struct State : IDifferentiable { real a; real2 v; real w[3]; int n; }
"""

# In a template, {r} is a real, {v} a real3, {i} an int, {b} a bool, and {2} to {12} an index.
REALS = [
    *["({r} + {r})", "({r} - {r})", "({r} * {r})", "({r} * 0.5)", "({b} ? {r} : {r})"] * 2,
    *["(- {r})", "({r} / (1.5 + sin({r})))", "sin({r})", "cos({r})", "tanh({r})", "atan({r})"],
    *["abs({r})", "min({r}, {r})", "max({r}, {r})", "clamp({r}, -0.375, 0.875)", "frac({r} + 0.3)"],
    *["sqrt(1 + abs({r}))", "exp(-abs({r}))", "log(2 + cos({r}))", "lerp({r}, {r}, real(0.25))"],
    *["dot({v}, {v})", "length({v} + 9)", "({v})[{3}]", "(real({i} % 4) * 0.25)"],
]
VECTORS = [
    *["real3({r}, {r}, {r})", "({v} + {v})", "({v} * {r})", "({v}).zxy", "({v}).yyx"],
    *["cross({v}, {v})", "sin({v})", "normalize(sin({v}) + 2)", "({b} ? {v} : {v})"],
]
INTS = [
    *["({i} + {i})", "({i} - {i})", "({i} % 9 * ({i} % 9))", "({i} / ({3} + 1))", "({i} % 3)"],
    *["({i} & {i})", "({i} ^ {i})", "({i} >> {3})", "min({i}, {i})", "abs({i})", "int({b})"],
    *["int(5 * sin({r}) + 0.3)", "int((uint({i}) * 2654435761u) >> 28)", "({b} ? {i} : {i})"],
]
BOOLS = [
    *["({r} < {r} + 0.1)", "({r} > 0.2)", "({i} < {i})", "(({i} & 1) == 0)"] * 2,
    *["({b} && {b})", "({b} || {b})", "(!{b})", "any({v} > 0.7)"],
]
OPERATIONS = {"r": REALS, "v": VECTORS, "i": INTS, "b": BOOLS}

# What a function may declare: its declaration, its places by type, and a sum of all of it.
VARIABLES = [
    ("real p = {r};", {"r": ["p"]}, "p"),
    ("real q = {r};", {"r": ["q"]}, "2 * q"),
    ("int j = {i};", {"i": ["j"]}, "0.125 * real(j)"),
    ("bool flag = {b};", {"b": ["flag"]}, "(flag ? 0.5 : 0.0)"),
    ("real3 u = {v};", {"v": ["u"], "r": ["u.y", "u[{3}]"]}, "dot(u, real3(1, 2, 3))"),
    ("real a[3] = {{ {r}, {r}, {r} }};", {"r": ["a[1]", "a[{3}]"]}, "a[0] - a[1] + 2 * a[2]"),
    ("int slots[3] = {{ {i}, 1, {i} }};", {"i": ["slots[{3}]"]}, "0.125 * real(slots[n & 1])"),
    (
        "real big[12]; [MaxIters(12)] for (int e = 0; e < 12; e++) big[e] = {r} + 0.125 * e;",
        {"r": ["big[{12}]", "big[{12}]", "big[5]"]},
        "big[5] - big[uint(n) % 12]",
    ),
    (
        "matrix<real, 2, 3> m = matrix<real, 2, 3>({v}, {v});",
        {"r": ["m[{2}][{3}]"], "v": ["m[{2}]"]},
        "dot(m[0] - m[1].yzx, real3(1, 2, 3))",
    ),
    (
        "State pair[2] = {{ s, s }};",
        {"r": ["pair[{2}].a", "pair[{2}].w[{3}]"], "i": ["pair[{2}].n"]},
        "pair[0].a - pair[1].a + pair[0].w[1] + pair[1].w[2]",
    ),
]
STATE = {"r": ["s.a", "s.v.x", "s.v[{2}]", "s.w[{3}]"], "i": ["s.n"]}


class _Function:
    """Writes one function. `readable` and `writable` hold templates of places, by type."""

    def __init__(self, rng, helpers, readable, is_helper):
        self.rng, self.helpers, self.is_helper = rng, helpers, is_helper
        self.readable = {"r": [], "v": [], "i": ["n"], "b": [], **readable}
        self.writable = {kind: [] for kind in self.readable}
        self.names = 0

    def fill(self, template, depth=2):
        text, parts = "", template.replace("{{", "\0").replace("}}", "\1").split("{")
        for part in parts[1:]:
            kind, rest = part.split("}")
            text += self.expression(kind, depth) + rest
        return (parts[0] + text).replace("\0", "{").replace("\1", "}")

    def expression(self, kind, depth):
        rng = self.rng
        if kind.isdigit():
            return f"int(uint({self.expression('i', depth - 1)}) % {kind})"
        if depth > 0 and rng.random() < 0.6:
            return self.fill(rng.choice(OPERATIONS[kind]), depth - 1)
        if kind == "i" and (depth < -1 or rng.random() < 0.15):
            return rng.choice(["n", str(rng.randrange(7))])
        if kind == "r" and rng.random() < 0.05:
            return f"real({rng.randrange(-8, 9) / 8})"
        places = self.readable[kind]
        if not places or (kind == "b" and rng.random() < 0.5):
            return self.fill(rng.choice(OPERATIONS[kind][: 4 if kind == "b" else 1]), 0)
        return self.fill(rng.choice(places), depth - 1)

    def declare(self, places):
        for kind, templates in places.items():
            self.readable[kind] = self.readable[kind] + templates
            self.writable[kind] = self.writable[kind] + templates

    def body(self):
        self.declare(STATE)
        lines, sums = [], ["s.v.x - s.v.y"]
        for declaration, places, total in self.rng.sample(VARIABLES, self.rng.randint(1, 3)):
            lines.append(self.fill(declaration, 1))
            self.declare(places)
            sums.append(total)
        self.total = " + ".join(sums)
        size = 2 if self.is_helper else 3
        return [*lines, *self.block(size, size, ()), self.leave()]

    def leave(self):
        if self.is_helper:
            return self.fill(f"return sin({self.total}) + {{r}};", 1)
        state = "s.a + s.w[0] - s.w[1] + 2 * s.w[2]"
        return self.fill(f"count = s.n; return real3({self.total}, {state}, {{r}});", 1)

    def block(self, size, depth, exits, counters=()):
        """`exits` are the jumps that are allowed here."""
        outside = {**self.readable}, {**self.writable}
        self.readable["i"] = [*self.readable["i"], *counters * 2]
        count = self.rng.randint(max(size - 1, 1), size + 1)
        lines = [line for _ in range(count) for line in self.statement(depth, exits)]
        self.readable, self.writable = outside
        return lines

    def nested(self, head, depth, exits, counters=(), last=(), tail=""):
        lines = [*self.block(2, depth - 1, exits, counters), *last]
        return [f"{head} {{", *(f"    {line}" for line in lines), f"}}{tail}"]

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def statement(self, depth, exits):
        kinds = {self.assignment: 6, self.local: 0.7, self.jump: 1.5 if exits else 0.4}
        if self.helpers:
            kinds[self.call] = 1
        if depth > 0:
            kinds |= {self.branch: depth, self.loop: 1.2 * depth, self.switch: 0.3 * depth}
        return self.rng.choices(list(kinds), kinds.values())[0](depth, exits)

    def assignment(self, *_):
        rng = self.rng
        kind = rng.choice([kind for kind in "rrrrvib" if self.writable[kind]])
        forms = {
            "r": [" = sin({r}) + 0.5 * {r};", " = {r};", " += 0.25 * {r};", " *= cos({r});"],
            "v": [" = sin({v});", " += 0.25 * {v};", ".zx = ({v}).xy;"],
            "i": [" = {i} % 50;", "++;"],
            "b": [" = {b};"],
        }
        return [self.fill(rng.choice(self.writable[kind]) + rng.choice(forms[kind]))]

    def local(self, *_):
        name = self.name("t")
        line = self.fill(f"real {name} = {{r}};")
        self.declare({"r": [name] * 2})
        return [line]

    def call(self, *_):
        rng, result = self.rng, self.name("c")
        call = self.fill(f"{rng.choice(self.helpers)}(s, {{r}}, {{i}}, {result})", 1)
        use = rng.choice([f"s.a = {call};", f"if ({{b}} && {call} > 0.2) s.v.y += 0.5;"])
        line = f"real {result} = 0; {self.fill(use, 1)}"
        self.declare({"r": [result] * 2})
        return [line]

    def jump(self, _, exits):
        jump = self.rng.choice([*exits, *exits, self.leave()])
        return [f"if ({self.fill('{b}', 1)}) {{ {jump} }}"]

    def branch(self, depth, exits):
        last = [self.rng.choice(exits)] if exits and self.rng.random() < 0.3 else []
        lines = self.nested(self.fill("if ({b})"), depth, exits, last=last)
        return lines + (self.nested("else", depth, exits) if self.rng.random() < 0.5 else [])

    def switch(self, depth, exits):
        lines = [self.fill("switch ({i} % 4) {{", 1)]
        labels = self.rng.sample(["case 0:", "case 1:", "case 2: case -1:", "default:"], 2)
        for label in labels:
            last = ["break;"] if self.rng.random() < 0.85 else []
            lines += self.nested(label, depth, (*exits, "break;"), last=last)
        return [*lines, "}"]

    def loop(self, depth, _):
        i, most = self.name("i"), self.rng.choice([2, 3, 4, 10 if depth == 1 else 3])
        bound, exits = f"[MaxIters({most})]", ("break;", "continue;")
        start = f"int {i} = 0;"
        head, tail = self.rng.choice(
            [
                (f"{bound} for ({start} {i} < {most}; {i}++)", ""),
                (f"{bound} for ({start} {i} < {{{most + 1}}}; {i}++)", ""),
                (f"{bound} for (int {i} = {{{most}}}; {i} >= 0; {i}--)", ""),
                (f"{start} {bound} while ({i}++ < {most} && {{b}})", ""),
                (f"{start} {bound} do", f" while (++{i} < {most} && {{b}});"),
                (f"{start} {bound} for (;;)", None),
            ]
        )
        lines = self.nested(self.fill(head, 1), depth, exits, (i,), tail=self.fill(tail or "", 1))
        if tail is None:
            lines.insert(1, f"    if (++{i} >= {most}) break;")
        return lines


def generate(seed):
    rng, helpers, lines = random.Random(seed), [], []
    for number in range(rng.choice([0, 0, 1, 1, 2])):
        body = _Function(rng, helpers.copy(), {"r": ["x", "x"]}, True).body()
        helpers.append(f"helper{number}")
        lines += [f"$ real helper{number}(inout State s, real x, int n, out real y) {{"]
        lines += [f"    {line}" for line in ("y = x * s.a;", *body)] + ["}"]
    body = _Function(rng, helpers, {"r": ["x.x", "x.y", "x.z", "k"], "v": ["x"]}, False).body()
    lines += ["@ real3 program(real3 x, real k, int n, out int count) {"]
    first = "State s = { x.x * k, x.yz, { k, x.z, x.y - x.x }, n };"
    return "\n".join([*lines, *(f"    {line}" for line in (first, *body)), "}", ""])
