"""Seeded random kernels in `double`, which are free of races, stay in bounds and always end.

Threads share memory by one rule: each touches only its own element, except between a pair of
barriers, where either all read and none writes, or all move to another element of their own.
"""

import dataclasses
import random
import re

from autodiff import random_kernel_parts as parts

BLOCKS = 2
_MOST_TRIPS = 900  # of any one statement, which bounds the time of a launch
_FEW_TRIPS = 8


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    block_size: int
    cooperative: bool  # has barriers or wave operations
    declarations: list[str]
    body: list[str]


@dataclasses.dataclass(frozen=True)
class _Scope:
    """What the code at some point may use. `places` holds templates, by their letter."""

    places: dict[str, list[str]]
    uniform: bool  # all threads of the block that have not returned come here together
    totals: tuple[str, ...] = ()
    exits: tuple[str, ...] = ()
    patience: str = ""  # keeps long loops from being left at once
    trips: int = 1
    depth: int = 0
    exchanging: bool = False

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def adding(self, places):
        merged = {kind: self.places.get(kind, []) + new for kind, new in places.items()}
        return self.but(places=self.places | merged)


def _element(text, memory):
    return re.sub(r"~\(([^()]*)\)", lambda match: memory.format(match[1]), text)


class _Writer:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.seed, self.names, self.tickets, self.budget = seed, 0, 0, 0
        self.waves = seed % 4 == 3
        self.barriers = seed % 4 == 1 or (self.waves and rng.random() < 0.4)
        self.returns = rng.random() < 0.4
        self.attributes = rng.random() < 0.2
        self.declarations, self.helpers, self.memories, self.statics = [], [], [], []
        self.in_helper = self.may_return = False

    def unique(self, *templates):
        self.names += 1
        return [template.replace("@", str(self.names)) for template in templates]

    def fill(self, template, scope, depth=1):
        return re.sub(r"\$(\d+|\w)", lambda match: self.value(match[1], scope, depth), template)

    def value(self, kind, scope, depth):
        rng = self.rng
        if kind == "h":
            return f"{min(0.75, 3 / scope.trips):.3g}"
        if kind.isdigit():
            if depth < -1 or rng.random() < 0.15:
                return rng.choice([str(rng.randrange(int(kind))), f"(t % {kind})"])
            return f"({self.value('i', scope, depth)} % {kind})"  # no integer is ever negative
        if kind.isupper():
            return self.fill(rng.choice(scope.places[kind]), scope, depth - 1)
        if depth > 0 and rng.random() < 0.6:
            return self.fill(rng.choice(parts.OPERATIONS[kind]), scope, depth - 1)
        places = scope.places.get(kind, []) + scope.places.get(kind.upper(), [])
        if not places:
            places = parts.OPERATIONS[kind][: 4 if kind == "b" else 1]
        return self.fill(rng.choice(places), scope, depth - 1)

    def simple(self, templates, scope):
        usable = [t for t in templates if set(re.findall(r"\$([A-Z])", t)) <= set(scope.places)]
        return [self.fill(*self.unique(self.rng.choice(usable)), scope)]

    def declare(self, variable, scope):
        declaration, places, total = variable
        declaration, total = self.unique(declaration, total)
        name = str(self.names)
        places = {kind: [p.replace("@", name) for p in some] for kind, some in places.items()}
        line = self.fill(declaration, scope)
        return line, scope.adding(places).but(totals=(*scope.totals, total))

    def block(self, scope, first=None):
        """Indented statements, perhaps with a variable of their own."""
        outer, lines = scope, []
        scope = scope.but(depth=scope.depth + 1)
        if self.budget > 0 and self.rng.random() < 0.3:
            self.budget -= 2
            line, scope = self.declare(self.rng.choice(parts.VARIABLES), scope)
            lines.append(line)
        if first:
            lines += first(scope)
        for _ in range(self.rng.randint(1, 3 if self.budget > 0 else 1) - bool(first)):
            lines += self.statement(scope)
        if scope.totals != outer.totals:
            lines += self.simple([f"$R += $h * sin({scope.totals[-1]});"], outer)
        return ["    " + line for line in lines]

    def statement(self, scope):
        self.budget -= 1
        nests = self.budget > 0 and scope.depth < 4
        shares = self.barriers and scope.uniform and not scope.exchanging
        weights = {
            self.update: 8,
            self.loop: nests * (6 if scope.depth < 2 else 3),
            self.branch: nests * 2,
            self.switch: nests * 0.7,
            self.leave: 2 * bool(scope.exits) + 0.7 * self.may_return,
            self.call: 2 * bool(self.callable(scope)),
            self.wave: 4 * self.waves,
            self.exchange: 5 * shares,
        }
        return self.rng.choices(list(weights), list(weights.values()))[0](scope)

    def update(self, scope):
        rng = self.rng
        if rng.random() < 0.06 and self.has_tickets(scope):
            self.tickets += scope.trips
            return self.simple([parts.TICKET], scope)
        if scope.trips <= _FEW_TRIPS and rng.random() < 0.25:
            return self.simple(parts.OVERWRITES, scope)
        if self.attributes and rng.random() < 0.15:
            return self.simple(["$R += $h * sin(marked($r, sin($r)));"], scope)
        return self.simple(parts.UPDATES, scope)

    def has_tickets(self, scope):
        return not self.in_helper and self.tickets + scope.trips <= parts.SPARE_PER_THREAD

    def wave(self, scope):
        whole = scope.uniform and not self.returns
        return self.simple(parts.WAVES + parts.FULL_WAVES * whole, scope)

    def exchange(self, scope):
        rng = self.rng
        memory = rng.choice(self.memories)
        if rng.random() < 0.35 and scope.trips <= 64:
            templates = parts.EXCHANGES + [parts.COMPACTION] * (not self.returns)
            return self.simple([_element(template, memory) for template in templates], scope)
        own = memory.format("t")
        places = scope.places | {"R": [place for place in scope.places["R"] if place != own]}
        inner = scope.but(places=places, exchanging=True, exits=())
        if rng.random() < 0.7:
            other = memory.format(rng.choice(["(t + $7) % n", "$40", "t / 8", "n - 1 - t"]))
            inner, use = inner.adding({"r": [other] * 2}), f"$R += $h * sin({other} + $r);"
        else:
            other = memory.format(rng.choice(["(t + 33) % n", "t ^ 1", "(t * 7 + 3) % n"]))
            inner, use = inner.adding({"R": [other] * 2}), f"{other} += $h * sin({other} * $r);"
        lines = self.block(inner, lambda scope: self.simple([use], scope))
        return [parts.BARRIER + " {", *lines, "} " + parts.BARRIER]

    def loop(self, scope, first=None):
        rng = self.rng
        room = (12 if self.in_helper else _MOST_TRIPS) // scope.trips
        if room < 2:
            return (first or self.update)(scope)
        long = room >= 40 and rng.random() < 0.3
        most = rng.randint(40, min(300, room)) if long else rng.randint(2, min(6, room))
        least = max(40, most // 2) if long else rng.randrange(2)
        span = most - least + 1
        cooperates = self.barriers or self.waves
        uniform = scope.uniform and cooperates and (first == self.exchange or rng.random() < 0.5)
        varying = "(block + int(9.3 + 9 * x[block]))" if uniform else rng.choice(["i", "$i"])
        count = rng.choice([str(most), f"{least} + ({varying} * 7) % {span}"])
        marches = not uniform and rng.random() < 0.15
        head, tail = parts.MARCH if marches else rng.choice(parts.LOOPS)
        bound = f"[MaxIters({most + 1})] " if self.attributes and rng.random() < 0.7 else ""
        head = f"{{ int count@ = {most if marches else count}; {head.replace('^', bound)}"
        head, tail, counter, far = self.unique(head, tail, "k@", "far@")
        inner = scope.adding({"i": [counter] * 3, "r": [far] * 2 * marches}).but(
            uniform=uniform,
            trips=scope.trips * most,
            exits=() if uniform else ("break;", "continue;"),
            patience=f"{counter} % 37 == 36 && " if long else scope.patience,
        )
        lines = self.block(inner, first)
        if uniform and rng.random() < 0.4:  # the whole block skips the barriers, or none of it
            way = rng.choice(["% 3 == 1) continue;", f"== {max(2, most - 2)}) break;"])
            lines.insert(rng.choice([0, len(lines)]), f"    if (({counter} + block) {way}")
        return [self.fill(head, scope), *lines, tail + " }"]

    def branch(self, scope, first=None):
        if scope.uniform and self.barriers and not first and self.rng.random() < 0.4:
            condition = self.rng.choice(["block == 0", "x[block] > 0.071", "gain > -0.5"])
        else:
            condition, scope = self.fill("$b", scope), scope.but(uniform=False)
        lines = [f"if ({condition}) {{", *self.block(scope, first)]
        if self.rng.random() < 0.4:
            lines += ["} else {", *self.block(scope)]
        return [*lines, "}"]

    def switch(self, scope):
        lines = [self.fill("switch ($5) {", scope)]
        for label in ("case 0:", "case 1: case 3:", "default:"):
            self.budget -= 1
            lines += [label + " {", *self.block(scope.but(uniform=False)), "}"]
            if label == "default:" or self.rng.random() < 0.5:
                lines[-1] += " break;"
        return [*lines, "}"]

    def leave(self, scope):
        if scope.exits and not (self.may_return and self.rng.random() < 0.25):
            way = self.rng.choice(scope.exits)
            patience = scope.patience if way == "break;" else ""
            return [self.fill(f"if ({patience}$b) {way}", scope)]
        condition = scope.patience + self.rng.choice(["$i % 5 == 2", "$r > 0.613"])
        return [self.fill(f"if ({condition}) {{ {self.result(scope)} return^; }}", scope)]

    def result(self, scope):
        total = " + ".join(scope.totals)
        return f"result = sin({total});" if self.in_helper else f"y[i] = {total};"

    def callable(self, scope):
        if scope.exchanging or scope.trips > _FEW_TRIPS or self.in_helper:
            return []
        return [name for name, uniform in self.helpers if scope.uniform or not uniform]

    def call(self, scope, name=None):
        name = name or self.rng.choice(self.callable(scope))
        array = "$A" if "A" in scope.places else "list@"
        template = (
            f"{{ double e@ = $r, result@, list@[4] = {{ $r, 0.5, $r, -0.25 }}; "
            f"double f@ = {name}({parts.ARGUMENTS}, $r, e@, {array}, result@); "
            "$R += $h * sin(e@ + f@ + result@ + fold(list@)); }"
        )
        return self.simple([template], scope)

    def start(self, uniform):
        """The scope at the top of a function, before it has variables."""
        own = [memory.format("t") for memory in self.memories]
        reals = ["gain", f"x[${parts.INPUTS}]", f"x[i % {parts.INPUTS}]"]
        return _Scope({"r": reals, "i": ["t", "i"], "R": own + self.statics}, uniform)

    def helper(self):
        rng = self.rng
        uniform = self.barriers and rng.random() < 0.5
        self.in_helper, self.may_return, self.budget = True, not uniform, 3
        name = f"helper{self.seed}_{len(self.helpers)}"
        places = {"R": ["a", "b", "b", "list[$4]"], "A": ["list"]}
        scope = self.start(uniform).adding(places).but(totals=("a", "fold(list)"), trips=2)
        lines = [*(self.exchange if uniform else self.statement)(scope), *self.statement(scope)]
        lines = [parts.POSITION, *lines, self.result(scope) + " return^;"]
        self.declarations += [
            f"double {name}({parts.PARAMETERS},",
            f"    double a, inout double b, {rng.choice(['in', 'inout'])} double list[4], out double result) {{",
            *("    " + line.replace("return^", "return a * cos(b)") for line in lines),
            "}",
        ]
        self.helpers.append((name, uniform))

    def globals(self):
        rng, seed, lines = self.rng, self.seed, []
        columns = rng.sample(range(parts.COLUMNS), rng.randint(1, 2))
        self.memories = [f"state[block * n + ({{}}), {column}]" for column in columns]
        if self.barriers and rng.random() < 0.85:
            declaration, memories = rng.choice(
                [
                    ("double @[64]", ["@[{}]"]),
                    ("double @[2][64]", ["@[0][{}]", "@[1][{}]"]),
                    ("double2 @[64]", ["@[{}].x", "@[{}].y"]),
                ]
            )
            self.declarations.append(f"groupshared {declaration.replace('@', f'tile{seed}')};")
            memories = [memory.replace("@", f"tile{seed}") for memory in memories]
            scope = self.start(uniform=True)
            lines += [self.fill(f"{m.format('t')} = sin($r + $r);", scope) for m in memories]
            self.memories = self.memories[:1] + memories
        if rng.random() < 0.3:
            self.declarations.append(f"static double carry{seed} = 0.25;")
            self.declarations.append(f"static double notes{seed}[2] = {{ 0.5, -0.75 }};")
            self.statics = [f"carry{seed}", f"notes{seed}[$2]"]
        return lines

    def program(self):
        rng = self.rng
        lines = self.globals()
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            self.helper()
        self.in_helper, self.may_return, self.budget = False, self.returns, rng.randint(8, 18)
        self.budget -= 3 * len(self.helpers)
        scope = self.start(uniform=True)
        for variable in [parts.SCALAR, *rng.sample(parts.VARIABLES, rng.randint(1, 3))]:
            line, scope = self.declare(variable, scope)
            lines.append(line)

        # What the program is about comes first in the budget, and anywhere in the code.
        pieces = [self.call(scope, name) for name, _ in self.helpers]
        if self.barriers:
            looped = rng.random() < 0.6
            pieces.append(self.loop(scope, self.exchange) if looped else self.exchange(scope))
        if self.waves:
            pieces.append(rng.choice([self.loop, self.branch])(scope, self.wave))
        if not (self.barriers or self.waves):
            pieces.append(self.loop(scope))
        if self.returns:
            pieces.append(self.leave(scope))
        while self.budget > 0:
            pieces.append(self.statement(scope))
        rng.shuffle(pieces)
        lines += [line for piece in pieces for line in piece]
        rest = [f"sin({self.fill(place, scope)})" for place in self.start(True).places["R"]]
        lines.append(self.result(scope.but(totals=(*scope.totals, *rest))))
        lines = [line.replace("return^", "return") for line in lines]

        # A thread that skips a barrier has to leave the kernel itself, and not just a function.
        if rng.random() < 0.4 and not (self.returns and self.barriers):
            head = f"void body{self.seed}({parts.PARAMETERS}) {{"
            indented = ["    " + line for line in [parts.POSITION, *lines]]
            self.declarations += [head, *indented, "}"]
            lines = [f"body{self.seed}({parts.ARGUMENTS});"]
        cooperative = self.barriers or self.waves
        return Program(self.seed, rng.choice([40, 64]), cooperative, self.declarations, lines)


def generate(seed):
    return _Writer(seed).program()


def source(programs):
    """A kernel `run`. Of several programs, it runs the one whose seed is `which`."""
    lines = [parts.LIBRARY, *(line for program in programs for line in program.declarations)]
    lines += [f"[CUDAKernel] void run(int which, {parts.PARAMETERS}) {{", "    " + parts.POSITION]
    for program in programs:
        body = program.body
        if len(programs) > 1:
            chain = "" if program is programs[0] else "else "
            body = [f"{chain}if (which == {program.seed}) {{", *("    " + b for b in body), "}"]
        lines += ["    " + line for line in body]
    return "\n".join([*lines, "}", ""])
