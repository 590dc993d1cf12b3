"""The Slang that `random_kernels` puts together.

In a template, `$r` is a double, `$v` a double3, `$i` an int, `$b` a bool, and `$4` an index below
4. Capitals are places that can be written: `$R`, `$V` and `$I` likewise, `$A` an array of four,
`$M` a matrix and `$S` a `Particle`. `$h` is a step that shrinks with the trips of the loops
around it, so that long loops neither turn chaotic nor forget their start. `@` makes a name unique.
"""

INPUTS, COLUMNS, SPARE_PER_THREAD = 48, 3, 32
# `counts` starts with cells that threads share; each thread's own comes after them.
SHARED_COUNTS = 8

PARAMETERS = (
    "DiffTensorView<double> x, double gain, DiffTensorView<double> state, "
    "DiffTensorView<double> spare, TensorView<int> counts, DiffTensorView<double> y"
)
ARGUMENTS = "x, gain, state, spare, counts, y"
POSITION = (
    "int t = cudaThreadIdx().x, n = cudaBlockDim().x, block = cudaBlockIdx().x, i = block * n + t;"
)
BARRIER = "GroupMemoryBarrierWithGroupSync();"

LIBRARY = """
struct Particle {
    double mass; double3 at; double trail[2]; int age;
    double energy(double k) { return sin(mass * k + at.y) + 0.5 * trail[age & 1]; }
    [mutating] void push(double force, double h) {
        trail[age++ & 1] += h * sin(at.x); at += h * sin(at.yzx * mass + force);
    }
}
Particle spawn(double a, double3 at) { Particle p = { sin(a), sin(at), { cos(a), 0.25 }, 0 }; return p; }
interface IShape { double at(double p); [mutating] void grow(double by); }
struct Ripple : IShape {
    double rate;
    double at(double p) { return sin(rate * p); }
    [mutating] void grow(double by) { rate += sin(by); }
}
struct Bell : IShape {
    double2 form;
    double at(double p) { return form.x / (1 + (p - form.y) * (p - form.y)); }
    [mutating] void grow(double by) { form = form.yx * cos(by); }
}
IShape choose(bool first, double a) { if (first) return Ripple(a); return Bell(double2(cos(a), a)); }
double twice<T : IShape>(T shape, double p) { shape.grow(p); return shape.at(shape.at(p)); }
double fold<let N : int>(double a[N]) {
    double sum = 0;
    for (int k = 0; k < N; k++) sum += sin(a[k] + k);
    return sum / N;
}
void stir<let N : int>(inout double a[N], int from, double h) {
    for (int k = 1; k < N; k++) a[(from + k) % N] += h * sin(a[(from + k - 1) % N]);
}
T blend<T : __BuiltinFloatingPointType>(T a, T b) { return (a + b * a) * T(0.5); }
void split(double a, out double low, out double high) { low = sin(a); high = low * cos(a); }
bool bump(inout double a, double by, double h) { a += h * sin(a + by); return a > 0.137; }
[Differentiable] double marked(double a, double b) {
    [MaxIters(3)] for (int k = 0; k < 3; k++) a = 0.5 * (a + sin(a * b));
    return a;
}
"""

# Comparisons have odd offsets, so that copies of one value never sit on the edge of a branch.
OPERATIONS = {
    "r": [
        *["($r + $r)", "($r - $r)", "($r * sin($r))", "($r * $r * 0.5)", "($b ? $r : $r)"] * 2,
        *["sin($r)", "tanh($r)", "($r / (2 + cos($r)))", "abs($r)", "min($r, $r)", "max($r, $r)"],
        *["clamp($r, -0.41, 0.83)", "sqrt(1 + abs($r))", "exp(sin($r))", "(dot($v, $v) / 4)"],
        *["length(sin($v) + 2)", "($v)[$3]", "blend($r, $r)", "($r * ($i % 3) / 2)"],
    ],
    "v": [
        *["double3($r, $r, $r)", "($v + $v)", "($v * sin($r))", "($v).zxy", "($v).yyx"],
        *["cross($v, sin($v))", "normalize(sin($v) + 2)", "($b ? $v : $v)"],
    ],
    "i": ["($i + $i)", "($i * 3 + 1)", "($i ^ $i)", "($i / 3)", "int(5.3 + 5 * sin($r))"],
    "b": [
        *["($r < $r + 0.137)", "($r > 0.071)", "($i % 3 == 1)", "(($i & 1) == 0)"] * 2,
        *["($b && $b)", "($b || $b)", "any($v > 0.613)"],
    ],
}

# A declaration, its places, and a sum of all of it.
SCALAR = ("double p@ = sin($r);", {"R": ["p@", "p@"]}, "p@")
VARIABLES = [
    SCALAR,
    ("int j@ = $i;", {"I": ["j@"]}, "0.01 * j@"),
    ("double3 u@ = sin($v);", {"V": ["u@"], "R": ["u@.y", "u@[$3]"]}, "dot(u@, double3(1, -0.5, 0.75))"),
    *[("double a@[4] = { $r, $r, 0.5, $r };", {"A": ["a@"], "R": ["a@[1]", "a@[$4]", "a@[$4]"]}, "fold(a@)")] * 2,
    (
        "double big@[20]; for (int e = 0; e < 20; e++) big@[e] = sin($r + e);",
        {"R": ["big@[$20]", "big@[$20]"]},
        "4 * fold(big@)",
    ),
    (
        "double grid@[3][4]; for (int e = 0; e < 12; e++) grid@[e / 4][e % 4] = cos($r * (e % 3));",
        {"A": ["grid@[$3]"], "R": ["grid@[$3][$4]", "grid@[1][$4]"]},
        "fold(grid@[0]) - fold(grid@[1]) + 2 * fold(grid@[2])",
    ),
    (
        "double3x3 m@ = double3x3(sin($v), cos($v), double3(0.5, $r, -0.25));",
        {"M": ["m@"], "V": ["m@[$3]"], "R": ["m@[$3][$3]"]},
        "dot(mul(m@, double3(0.5, -0.25, 0.75)), double3(1, 0.5, -0.5))",
    ),
    (
        "Particle s@ = spawn($r, $v);",
        {"S": ["s@"], "V": ["s@.at"], "R": ["s@.mass", "s@.trail[$2]"]},
        "s@.energy(1) + s@.at.x - s@.at.z",
    ),
    (
        "Particle pair@[2] = { spawn($r, $v), spawn($r, $v) };",
        {"S": ["pair@[$2]"], "R": ["pair@[$2].mass", "pair@[$2].at[$3]", "pair@[$2].trail[$2]"]},
        "pair@[0].energy(1) - pair@[1].energy(0.5) + pair@[t & 1].at.x",
    ),
]  # fmt: skip

UPDATES = [
    *["$R += $h * sin($r);", "$R -= $h * tanh($r);", "$R *= 1 + $h * 0.5 * sin($r);"] * 2,
    *["$V += $h * sin($v);", "$V.zx += $h * sin(($v).xy);", "$V = $V.yzx;", "$I = ($i + 1) % 64;"],
    *["$A = $A;", "stir($A, $4, $h);", "$R += $h * fold($A);", "$A[$4] += $h * sin($A[$4] * $r);"],
    "{ double old@[4] = $A; $A[$4] += $h * sin($r); $R += $h * sin(old@[$4] * $A[$4]); }",
    *["$V += $h * sin(mul($M, $v));", "$M = transpose($M);", "$M += $h * sin(mul($M, $M));"],
    *["$S.push($r, $h);", "$R += $h * sin($S.energy($r));", "$S = $S;"],
    *["$R += $h * twice(Ripple($r), sin($r));", "$R += $h * twice(Bell(sin(($v).xz)), $r);"],
    "{ IShape shape@ = choose($b, $r); $R += $h * shape@.at(sin($r)); }",
    "{ double low@, high@; split($r, low@, high@); $R += $h * low@ * high@; }",
    "if ($b && bump($R, $r, $h)) $R += $h * cos($r);",
    "if (bump($R, $r, $h) || bump($R, $r, $h)) $R -= $h * sin($r);",
    "{ double e@ = $r; bool b@ = $b ? bump(e@, $r, 1) : $b; $R += $h * sin(b@ ? e@ : -e@); }",
    "{ double e@ = $r, f@ = $b ? (e@ *= sin($r)) : (e@ += $r) * 0.5; $R += $h * sin(e@ + f@); }",
    "{ int old@; counts.InterlockedAdd(1 + $3, 1, old@); }",
    f"{{ int old@; counts.InterlockedAdd({SHARED_COUNTS} + i, 1 + $3, old@); $R += $h * sin($r + old@); }}",
]
# These would be chaotic in a long loop.
OVERWRITES = ["$R = sin($r);", "$R = tanh($r + $r);", "$V = sin($v);", "split($r, $R, $A[$4]);"]
# Which slot a thread draws depends on the order of threads, but what it reads back does not.
TICKET = (
    "{ int slot@; counts.InterlockedAdd(0, 1, slot@); spare[slot@] = $r; "
    "$R += $h * cos($r); spare[slot@] *= sin($r); $R += $h * sin(spare[slot@]); }"
)

WAVES = [
    *["{ double w@ = WaveActiveSum(sin($r)); $R += $h * sin(w@ / 8 + $r); }"] * 2,
    "{ double3 w@ = WaveActiveSum(sin($v)); $R += $h * sin(dot(w@, sin($v)) / 16); }",
    "{ double w@ = WavePrefixSum(sin($r)); $R += $h * sin(w@ / 8 + $r); }",
    "{ double w@ = WaveActiveMax($r); $R += $h * sin(w@ + $r); }",
    "{ double w@ = WaveReadLaneFirst($r); $R += $h * sin(w@ * $r); }",
    # A lane that is sure to be active, whichever the others are.
    "{ int lane@ = WaveActiveMax(t & 31); double w@ = WaveReadLaneAt($r, lane@); $R += $h * sin(w@); }",
]
# Each aligned group of eight lanes is whole, in a block of 40 as in one of 64.
FULL_WAVES = ["{ double w@ = WaveReadLaneAt($r, (t & 24) + $8); $R += $h * sin(w@ + $r); }"] * 3

# `~(k)` is thread k's element of the memory that the block shares.
EXCHANGES = [
    f"for (int s@ = 32; s@ > 0; s@ >>= 1) {{ {BARRIER} if (t < s@ && t + s@ < n) "
    f"~(t) += $h * 0.5 * sin(~(t + s@) * ~(t) + s@); }} {BARRIER}",
    f"for (int s@ = 1; s@ < 8; s@ *= 2) {{ {BARRIER} double e@ = t >= s@ ? ~(t - s@) : 0.5; "
    f"{BARRIER} ~(t) += $h * 0.5 * sin(e@ * ~(t)); }}",
    f"{{ {BARRIER} double e@ = ~(n - 1 - t); {BARRIER} ~(t) = e@; }}",
]
# Needs every thread of the block. The slots come in any order, and their sum is the same.
COMPACTION = (
    f"{{ double kept@ = ~(t), e@ = $r, sum@ = 0; int slot@; {BARRIER} "
    f"counts.InterlockedAdd(4 + block, 1, slot@); ~(slot@ % n) = e@; {BARRIER} "
    f"for (int e = 0; e < n; e++) sum@ += sin(~(e)); {BARRIER} "
    "~(t) = kept@; $R += $h * sin(sum@ / 16); }"
)

# The lines before and after a loop's body, which runs at most `count@` times. `^` is the place
# for [MaxIters]. Each counter moves before the body, so that `continue` cannot skip it.
LOOPS = [
    *[("^for (int k@ = 0; k@ < count@; k@++) {", "}")] * 2,
    ("^for (int k@ = count@ - 1; k@ >= 0; k@--) {", "}"),
    ("int k@ = 0; ^while (k@ < count@) { k@++;", "}"),
    ("int k@ = 0; ^do { k@++;", "} while (k@ < count@);"),
    ("int k@ = 0; ^for (;;) { if (k@++ >= count@) break;", "}"),
]
MARCH = (
    "int k@ = 0; double far@ = 0; ^while (far@ < 0.987) { k@++; far@ += (1.5 + 0.5 * sin($r)) / count@;",
    "}",
)
