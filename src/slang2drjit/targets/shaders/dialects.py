"""How each shading language spells types, operations and declarations.

In a template, {0}... are operands and {T} is the type of the result. In the texts around the
function, $name is the function's name, and `file.py` fills in the rest. Only names
that derive from the function's start with `s2d`, so the entry point's cannot clash with them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

_CALLS = "abs floor ceil trunc sqrt exp exp2 log log2 sinh cosh tanh atan"
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "quotient": "/", "modulo": "%"}
_INFIX |= {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_INFIX |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "and bool": "&&", "or bool": "||"}

# A key is an operation, and may add the type of its result.
_COMMON = {name: f"{name}({{0}})" for name in _CALLS.split()}
_COMMON |= {name: f"({{0}} {symbol} {{1}})" for name, symbol in _INFIX.items()}
_COMMON |= {name: f"{name}({{0}}, {{1}})" for name in ("min", "max", "pow", "atan2")}
_COMMON |= {"fmin": "min({0}, {1})", "fmax": "max({0}, {1})", "fma": "fma({0}, {1}, {2})"}
_COMMON |= {"neg": "(-{0})", "not": "(~{0})", "not bool": "(!{0})", "select": "({0} ? {1} : {2})"}
_COMMON |= {"cast": "{T}({0})", "rsqrt": "rsqrt({0})", "rint": "rint({0})"}
# Languages that descend from C may assume that signed integers never overflow.
_WRAPPING = {
    f"{op} i32": f"int(uint({{0}}) {_INFIX[op]} uint({{1}}))" for op in ("add", "sub", "mul")
}

_TYPES = {"bool": "bool", "f32": "float", "i32": "int", "u32": "uint"}
_SUFFIXES = {"f32": "f", "i32": "", "u32": "u"}
_WIDE_TYPES = {"f64": "double", "i64": "int64_t", "u64": "uint64_t"}
_C_FUNCTION = "{result} {name}({parameters})"


@dataclass(frozen=True)
class Dialect:
    title: str
    file: str
    types: Mapping[str, str]  # of the IR, for those that it has
    suffixes: Mapping[str, str]  # of literals
    vectors: Mapping[str, str]  # by scalar; {} is the length
    operations: Mapping[str, str]
    head: str  # declares the data
    entry: str
    wide_head: str = ""  # follows the first line, if 64-bit integers are used
    function: str = _C_FUNCTION
    array: str = ""  # the type of {1} of {0}, unless the length follows the name, as in C
    typed: str = "{type} {name}"
    constant: str = ""  # keywords
    variable: str = ""
    member_end: str = ";"
    data_parameter: str = ""  # where a buffer cannot be global


WGSL = Dialect(
    title="WGSL",
    file="shader.wgsl",
    types={kind: kind for kind in _TYPES},
    suffixes=_SUFFIXES | {"i32": "i"},
    vectors={kind: f"vec{{}}<{kind}>" for kind in _TYPES},
    operations=_COMMON
    | {"select": "select({2}, {1}, {0})", "bitcast": "bitcast<{T}>({0})", "rint": "round({0})"}
    | {"rsqrt": "inverseSqrt({0})", "popcount": "countOneBits({0})"}
    | {"reverse": "reverseBits({0})", "leading_zeros": "countLeadingZeros({0})"},
    head="@group(0) @binding(0) var<storage, read> ${name}_data: array<u32>;",
    # `_ =` keeps a buffer that is not used in the layout that WebGPU derives from the shader.
    entry="""\
@group(0) @binding(1) var<storage, read> main_inputs: array<u32>;
@group(0) @binding(2) var<storage, read_write> main_outputs: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>)
{
    _ = ${name}_data[0];
    _ = main_inputs[0];
    let input_words = arrayLength(&main_inputs);
    let output_words = arrayLength(&main_outputs);
    if ($has_no_row) { return; }
$body
}""",
    function="fn {name}({parameters}) -> {result}",
    array="array<{0}, {1}>",
    typed="{name}: {type}",
    constant="let ",
    variable="var ",
    member_end=",",
)

HLSL = Dialect(
    title="HLSL",
    file="shader.hlsl",
    types=_TYPES | _WIDE_TYPES,
    suffixes=_SUFFIXES | {"f64": "L", "i64": "LL", "u64": "ULL"},
    vectors={kind: f"{name}{{}}" for kind, name in (_TYPES | _WIDE_TYPES).items()},
    operations=_COMMON
    | _WRAPPING
    # To DXC, a literal with no suffix has no width.
    | {"shl i32": "(int({0}) << {1})", "shr i32": "(int({0}) >> {1})"}
    | {"bitcast f32": "asfloat({0})", "bitcast u32": "asuint({0})"}
    | {"fma": "mad({0}, {1}, {2})", "rint": "round({0})", "double": "asdouble({0}, {1})"}
    | {"popcount": "countbits({0})", "reverse": "reversebits({0})"}
    | {"leading_zeros": "(31u - firstbithigh({0}))"},
    head="StructuredBuffer<uint> ${name}_data : register(t0);",
    entry="""\
#ifndef S2D_NO_MAIN
StructuredBuffer<uint> main_inputs : register(t1);
RWStructuredBuffer<uint> main_outputs : register(u2);

[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    uint input_words, output_words, stride;
    main_inputs.GetDimensions(input_words, stride);
    main_outputs.GetDimensions(output_words, stride);
    if ($has_no_row) { return; }
$body
}
#endif""",
)

SLANG = replace(
    HLSL,
    title="Slang",
    file="shader.slang",
    operations={**HLSL.operations, "rint": _COMMON["rint"], "fma": _COMMON["fma"]},
    head=f"[[vk::binding(0, 0)]] {HLSL.head}",
    entry="""\
#ifndef S2D_NO_MAIN
[[vk::binding(1, 0)]] StructuredBuffer<uint> main_inputs : register(t1);
[[vk::binding(2, 0)]] RWStructuredBuffer<uint> main_outputs : register(u2);

[shader("compute")] [numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    uint input_words = main_inputs.getCount(), output_words = main_outputs.getCount();
    if ($has_no_row) { return; }
$body
}
#endif""",
)

GLSL = Dialect(
    title="GLSL",
    file="shader.glsl",
    types=_TYPES | _WIDE_TYPES,
    suffixes=_SUFFIXES | {"f64": "lf", "i64": "l", "u64": "ul"},
    vectors={"bool": "bvec{}", "f32": "vec{}", "i32": "ivec{}", "u32": "uvec{}", "f64": "dvec{}"},
    operations=_COMMON
    | {"bitcast f32": "uintBitsToFloat({0})", "bitcast u32": "floatBitsToUint({0})"}
    | {"atan2": "atan({0}, {1})", "rsqrt": "inversesqrt({0})", "rint": "roundEven({0})"}
    | {"popcount": "uint(bitCount({0}))", "reverse": "bitfieldReverse({0})"}
    | {"leading_zeros": "uint(31 - findMSB({0}))", "double": "packDouble2x32(uvec2({0}, {1}))"},
    head="""\
#version 450
layout(std430, binding = 0) readonly buffer ${name}_block { uint ${name}_data[]; };""",
    wide_head="#extension GL_ARB_gpu_shader_int64 : require",
    entry="""\
#ifndef S2D_NO_MAIN
layout(std430, binding = 1) readonly buffer main_input_block { uint main_inputs[]; };
layout(std430, binding = 2) buffer main_output_block { uint main_outputs[]; };

layout(local_size_x = 64) in;
void main()
{
    uvec3 id = gl_GlobalInvocationID;
    uint input_words = uint(main_inputs.length()), output_words = uint(main_outputs.length());
    if ($has_no_row) { return; }
$body
}
#endif""",
)

MSL = Dialect(
    title="MSL",
    file="shader.metal",
    types=_TYPES | {"i64": "long", "u64": "ulong"},
    suffixes=_SUFFIXES | {"i64": "L", "u64": "UL"},
    vectors={kind: f"{name}{{}}" for kind, name in _TYPES.items()},
    operations=_COMMON
    | _WRAPPING
    | {"bitcast": "as_type<{T}>({0})", "popcount": "popcount({0})", "leading_zeros": "clz({0})"}
    | {"reverse": "reverse_bits({0})"},
    head="#include <metal_stdlib>\nusing namespace metal;",
    entry="""\
#ifndef S2D_NO_MAIN
// Metal cannot tell how long a buffer is. Use dispatchThreads, with a thread for each row.
kernel void main0(
    const device uint* ${name}_data [[buffer(0)]],
    const device uint* main_inputs [[buffer(1)]],
    device uint* main_outputs [[buffer(2)]],
    uint3 id [[thread_position_in_grid]])
{
$body
}
#endif""",
    function=f"inline {_C_FUNCTION}",
    array="array<{0}, {1}>",
    data_parameter="const device uint* ",
)

# SPIR-V is compiled from the Slang.
TARGETS = {"wgsl": WGSL, "spirv": SLANG, "hlsl": HLSL, "msl": MSL, "glsl": GLSL}
