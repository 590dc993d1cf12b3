"""Small functions `float f(float x)`. Each has its source, and its value and slope at each x."""

CASES = {
    "scale_after_loop": (
        """[Differentiable] float f(float sky) {
            float3 behind = float3(sky, 0, 0);
            float through = 1;
            [MaxIters(2)] for (int i = 0; i < 2; i++) through *= 0.5 + 0 * sky;
            return (through * behind).x; }""",
        {3: (0.75, 0.25)},
    ),
    "short_circuit": (
        """[Differentiable] bool halve(inout float t) { t *= 0.5; return true; }
        [Differentiable] float f(float t) { int k = 0; [MaxIters(4)] while (k < 2 && halve(t)) k++; return t; }""",
        {8: (2, 0.25)},
    ),
    "steep_sigmoid": (
        "[Differentiable] float f(float x) { return 1 / (1 + exp(-100 * x)); }",
        {-1: (0, 0), 0: (0.5, 25)},
    ),
    "large_softmax": (
        "[Differentiable] float f(float x) { return exp(x) / (exp(x) + exp(50.0)); }",
        {50: (0.5, 0.25)},
    ),
    "unselected_division": (
        "[Differentiable] float f(float x) { float d = max(x, 0); float r = x / d; return d > 0 ? r : 3 * x; }",
        {-1: (-3, 3), 2: (1, 0)},
    ),
    "gamma_at_black": (
        "[Differentiable] float f(float x) { return pow(max(x, 0), 0.45); }",
        {0: (0, 0), 1: (1, 0.45)},
    ),
    "max_of_nan": (
        "[Differentiable] float f(float x) { return max(sqrt(detach(x) - 5), x); }",
        {2: (2, 1)},
    ),
    "plain_struct": (
        """struct Tank { float level; float feed; };
        [Differentiable] float f(float x) { Tank t = { 0, x }; return t.feed * x; }""",
        {3: (9, 6)},
    ),
    "interface_variable": (
        """interface IBsdf { [Differentiable] float eval(float w); };
        struct Matte : IBsdf, IDifferentiable { float albedo; [Differentiable] float eval(float w) { return albedo * w; } };
        [Differentiable] float f(float x) { Matte m = { x }; IBsdf b = m; return b.eval(2) + x; }""",
        {2: (6, 3)},
    ),
    "interface_read_in_loop": (
        """interface IField : IDifferentiable { [Differentiable] float at(float x); };
        struct Ramp : IField { float m; [Differentiable] float at(float x) { return m * x; } };
        [Differentiable] float total(IField u) { float t = 0; [MaxIters(2)] for (int i = 0; i < 2; i++) t += u.at(4); return t; }
        [Differentiable] float f(float m) { Ramp u; u.m = m; return total(u); }""",
        {1: (8, 8)},
    ),
    "mixed_tuple": (
        """[Differentiable] Tuple<int, float, float> both(float x) { return makeTuple(1, x * x, 3 * x); }
        [Differentiable] float f(float x) { let t = both(x); return t._1 + t._2; }""",
        {3: (18, 9)},
    ),
    "tuple_store": (
        "[Differentiable] float f(float x) { var r = makeTuple(x, float3(x)); r._0 *= x; return r._0 + r._1.y; }",
        {2: (6, 5)},
    ),
    "written_static": (
        """static float throughput;
        void scatter(float a) { throughput *= a; }
        [Differentiable] float f(float x) { throughput = 1; scatter(x); scatter(x); return throughput + x; }""",
        {3: (12, 7)},
    ),
    "floor_of_plain_call": (
        """float limit(float v, float top) { return v < top ? v : top; }
        [Differentiable] float f(float x) { int cell = int(floor(limit(x, 4))); return cell > 0 ? 3 * x : 0; }""",
        {1.5: (4.5, 3)},
    ),
    "false_bounds_report": (
        """[Differentiable] float f(float a) {
            float gain = a; float2 v = float2(a, 1);
            [MaxIters(2)] for (int i = 0; i < 2; i++) { v = v * gain; gain += 1; }
            return v.x; }""",
        {2: (12, 16)},
    ),
    "no_diff_parameter_to_field": (
        """struct Path : IDifferentiable { float beta; float L; };
        [Differentiable] void restart(inout Path p, no_diff float v) { p.beta = v; }
        [Differentiable] float f(float x) { Path p = { x * x, x }; restart(p, 2); return p.beta * p.L; }""",
        {3: (6, 2)},
    ),
    "empty_struct_argument": (
        """interface IGain { float g(float x); }
        struct Two : IGain { float g(float x) { return 2; } }
        [Differentiable] float shade<G : IGain>(G g, float x) { return x * no_diff g.g(x); }
        float f(float x) { Two two; return shade(two, x); }""",
        {3: (6, 2)},
    ),
    "long_chain": (
        "[Differentiable] float f(float x) { float s = x; [ForceUnroll] for (int j = 0; j < 200; j++) s = 0.9 * sin(s) + 0.1 * x; return s; }",
        {0: (0, 1)},
    ),
    "loop_with_no_bound": (
        """float f(float a) {
            float r = 5000;
            while (abs(r * r - a) > 2e-4) r = 0.998 * r + 0.002 * a / r;
            return r; }""",
        {1: (1, 0.5)},
    ),
    "inner_bwd_diff": (
        """[Differentiable] float cube(float x) { return x * x * x; }
        [Differentiable] float f(float x) { var p = diffPair(x); bwd_diff(cube)(p, 1.0); return p.d; }""",
        {2: (12, 12)},
    ),
    "fwd_diff_of_bwd_diff": (
        """[Differentiable] float cube(float x) { return x * x * x; }
        [Differentiable] float slope(float x) { var p = diffPair(x); bwd_diff(cube)(p, 1.0); return p.d; }
        float f(float x) { return fwd_diff(slope)(diffPair(x, 1.0)).d; }""",
        {2: (12, 6)},
    ),
    "bwd_diff_of_method": (
        """struct Bowl { float k; [Differentiable] [NoDiffThis] float height(float x) { return k * x * x; } };
        float f(float x) { Bowl b = { 2 }; var p = diffPair(x); bwd_diff(b.height)(p, 1.0); return p.d; }""",
        {3: (12, 4)},
    ),
    "divide_by_a_constant": (
        "float f(float x) { return floor(x / 41.0); }",
        {41: (1, 0), 82: (2, 0)},
    ),
    "fmod_of_a_large_number": (
        "[Differentiable] float f(float x) { return fmod(x, 3.0); }",
        {1e09: (1, 1)},
    ),
}
