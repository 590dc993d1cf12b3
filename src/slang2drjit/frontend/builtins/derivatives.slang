// What the replacements and rewrites in frontend/derivatives/ call.

[__unsafeForceInlineEarly] [Differentiable]
public T s2d_real<T : __BuiltinFloatingPointType>(T.Differential d)
{
    return __slang_noop_cast<T>(d);
}

[__unsafeForceInlineEarly] [Differentiable]
public T.Differential s2d_differential<T : __BuiltinFloatingPointType>(T d)
{
    return __slang_noop_cast<T.Differential>(d);
}

// One step of the chain rule. Zero times infinity is zero, as it is in Dr.Jit.
[__unsafeForceInlineEarly] [Differentiable]
public T s2d_chain<T : __BuiltinFloatingPointType>(T slope, T d)
{
    T product = slope * d;
    return select(isnan(product) && (slope == T(0) || d == T(0)), T(0), product);
}

// Its argument, in a way that Slang does not see through while it differentiates.
// Without [__readNone], Slang would refuse to store the result where no derivative can be held.
[Differentiable] [__readNone] public T s2d_same<T : IDifferentiable>(T value) { return value; }
[OverloadRank(-1)] [__readNone] public T s2d_same<T>(T value) { return value; }

// A condition, and after it an assignment.
[__unsafeForceInlineEarly] public C s2d_first<C, T>(C condition, T assigned) { return condition; }
[__unsafeForceInlineEarly] public void s2d_nothing() {}

[__readNone] public T s2d_quotient<T : __BuiltinIntegerType>(T a, T b) { return a / b; }
[__readNone] public T s2d_remainder<T : __BuiltinIntegerType>(T a, T b) { return a % b; }

// `detach`, for a value of any type. Assigning a bare `detach` leaves the old derivative in place.
[__unsafeForceInlineEarly] [Differentiable]
public T s2d_held<T : IDifferentiable>(T value) { return s2d_same(detach(value)); }
[__unsafeForceInlineEarly] [OverloadRank(-1)]
public T s2d_held<T>(T value) { return value; }

// Stops the compiler, with the line of the call, if the function that calls it is differentiated.
// The barriers are side effects, without which a call that returns nothing would be dropped.
[ForwardDerivative(s2d_tripped)] [BackwardDerivative(s2d_tripped)]
public void s2d_tripwire<let N : int>() { GroupMemoryBarrier(); }
void s2d_tripped<let N : int>() { GroupMemoryBarrier(); static_assert(N < 0, "s2d_tripped"); }
