"""Slang's own functions as the targets of `fwd_diff` and `bwd_diff`: each gets a caller."""

# In a signature, S is a scalar, V a vector, M a matrix, and E each of those in turn.
_SIGNATURES = {
    "E:E": """abs acos acosh asin asinh atan atanh ceil cos cosh degrees exp exp2 floor frac log
        log10 log2 radians rcp round rsqrt saturate sin sinh sqrt tan tanh trunc""",
    "E:E E": "atan2 fmod max min pow step",
    "E:E E E": "clamp fma lerp mad smoothstep",
    "S:V": "length",
    "V:V": "normalize",
    "S:V V": "dot distance",
    "V:V V": "reflect",
    "V:V V S": "refract",
    "C:C C": "cross",
    "S:Q": "determinant",
    "W:M": "transpose",
    "U:M V,V:U M,P:M R": "mul",
}
_TYPES = {"S": "T", "V": "vector<T, N>", "U": "vector<T, M>", "C": "vector<T, 3>"}
_TYPES |= {"M": "matrix<T, M, N>", "W": "matrix<T, N, M>", "Q": "matrix<T, N, N>"}
_TYPES |= {"R": "matrix<T, N, K>", "P": "matrix<T, M, K>"}
_BY_NAME = {name: key for key, names in _SIGNATURES.items() for name in names.split()}


def has(name: str) -> bool:
    return name in _BY_NAME


def callers(name: str, own_name: str) -> str:
    key = _BY_NAME[name]
    signatures = [key.replace("E", x) for x in "SVM"] if "E" in key else key.split(",")
    return " ".join(_caller(name, own_name, signature) for signature in signatures)


def _caller(name: str, own_name: str, signature: str) -> str:
    result, *types = (_TYPES[letter] for letter in signature.replace(":", " ").split())
    sizes = "".join(f", let {n} : int" for n in "MNK" if any(f" {n}" in x for x in types))
    parameters = ", ".join(f"{type_} x{k}" for k, type_ in enumerate(types))
    arguments = ", ".join(f"x{k}" for k in range(len(types)))
    return (
        f"{result} {own_name}<T : __BuiltinFloatingPointType{sizes}>({parameters}) "
        f"{{ return {name}({arguments}); }}"
    )
