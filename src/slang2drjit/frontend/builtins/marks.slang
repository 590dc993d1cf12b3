// The markers that markers/ puts into the source, and that cuda/lowering.py finds in Slang's CUDA.
//
// A derivative crosses between Slang's types and ours through a numbered *port*. Slang
// differentiates only the shells and probes of markers/shells.py, which call nothing but these.

// For no target in particular, since a function may be declared to work on several.
#define S2D_CUDA(...) { __target_switch { default: __intrinsic_asm __VA_ARGS__; } }

public void s2d_head(NativeString declaration) S2D_CUDA("s2d_head($0)")
public void s2d_rule_end() S2D_CUDA("s2d_rule_end()")
public void s2d_bound(int iterations) S2D_CUDA("s2d_bound($0)")
void s2d_touch() S2D_CUDA("s2d_touch()")  // a side effect, so that Slang keeps a call in its place

// Around a call with `no_diff`, and after a variable with it.
public int s2d_mute() S2D_CUDA("s2d_mute()")
public T s2d_unmute<T>(int muted, T value) { s2d_touch(); return value; }
public int s2d_pause() S2D_CUDA("s2d_pause()")  // around a call among its arguments
public T s2d_resume<T>(int paused, T value) { s2d_touch(); return value; }
public bool s2d_constant<T>(inout T variable) { s2d_touch(); return true; }

// An intrinsic cannot return an array, and Slang drops a struct that is empty.
public struct S2DHeld<T> { public int unused; public T value; }
public typealias S2DDifferential<T : IDifferentiable> = T.Differential;
[__readNone] public S2DHeld<T> s2d_hold<T>(T value)
{
    S2DHeld<T> held;
    held.unused = 0;
    held.value = value;
    return held;
}
public S2DHeld<T> s2d_blank<T>() S2D_CUDA("s2d_blank<$TR>()")

S2DHeld<D> s2d_get<let Port : int, T, D>(S2DHeld<T> like) S2D_CUDA("s2d_get<$TR, $[0]>($0)", Port)
void s2d_put<let Port : int, T, D>(S2DHeld<T> like, S2DHeld<D> derivative)
    S2D_CUDA("s2d_put<$[0]>($0, $1)", Port)
void s2d_keepHeld<let Port : int, T>(S2DHeld<T> value) S2D_CUDA("s2d_keep<$[0]>($0)", Port)
public void s2d_keep<let Port : int, T>(T value) { s2d_keepHeld<Port, T>(s2d_hold(value)); }

public S2DHeld<T> s2d_fetch<let Port : int, T>() S2D_CUDA("s2d_fetch<$TR, $[0]>()", Port)

// A value leaves for our side. Its tangent goes with it, and its gradient comes back.
[ForwardDerivative(s2d_leaveForward)] [BackwardDerivative(s2d_leaveBackward)]
public void s2d_leave<let Port : int, T : IDifferentiable>(T x) { s2d_touch(); }
void s2d_leaveForward<let Port : int, T : IDifferentiable>(DifferentialPair<T> x)
{
    s2d_put<Port, T, T.Differential>(s2d_hold(x.p), s2d_hold(x.d));
}
void s2d_leaveBackward<let Port : int, T : IDifferentiable>(inout DifferentialPair<T> x)
{
    x = diffPair(x.p, s2d_get<Port, T, T.Differential>(s2d_hold(x.p)).value);
}

// A value enters from our side. It is held, since Slang fails on a `no_diff` DifferentialPair.
[Differentiable] [__unsafeForceInlineEarly]
public T s2d_enter<let Port : int, T : IDifferentiable>(T x)
{
    return s2d_enterHeld<Port, T>(no_diff s2d_hold(x));
}
[ForwardDerivative(s2d_enterForward)] [BackwardDerivative(s2d_enterBackward)]
T s2d_enterHeld<let Port : int, T : IDifferentiable>(S2DHeld<T> x) { s2d_touch(); return x.value; }
DifferentialPair<T> s2d_enterForward<let Port : int, T : IDifferentiable>(S2DHeld<T> x)
{
    return diffPair(x.value, s2d_get<Port, T, T.Differential>(x).value);
}
void s2d_enterBackward<let Port : int, T : IDifferentiable>(S2DHeld<T> x, T.Differential d)
{
    s2d_put<Port, T, T.Differential>(x, s2d_hold(d));
}

// An address goes with that of its gradient, in both modes.
[ForwardDerivative(s2d_leaveAddress)]
public T s2d_leave<let Port : int, T : IDifferentiablePtrType>(T x) { s2d_touch(); return x; }
DifferentialPtrPair<T> s2d_leaveAddress<let Port : int, T : IDifferentiablePtrType>(
    DifferentialPtrPair<T> x)
{
    s2d_put<Port, T, T.Differential>(s2d_hold(x.p), s2d_hold(x.d));
    return x;
}
[ForwardDerivative(s2d_enterAddress)]
public T s2d_enter<let Port : int, T : IDifferentiablePtrType>(no_diff T x) { s2d_touch(); return x; }
DifferentialPtrPair<T> s2d_enterAddress<let Port : int, T : IDifferentiablePtrType>(no_diff T x)
{
    return DifferentialPtrPair<T>(x, s2d_get<Port, T, T.Differential>(s2d_hold(x)).value);
}

[OverloadRank(-1)] [__unsafeForceInlineEarly] public void s2d_leave<let Port : int, T>(T x) {}
[OverloadRank(-1)] [__unsafeForceInlineEarly] public T s2d_enter<let Port : int, T>(T x) { return x; }

// Just before a shell calls its target: 0 and then 2 in reverse mode, and 1 in forward mode.
void s2d_phase<let Shell : int, let Step : int>() S2D_CUDA("s2d_phase<$[0], $[1]>()", Shell, Step)
[ForwardDerivative(s2d_callForward)] [BackwardDerivative(s2d_callBackward)]
public void s2d_call<let Shell : int>() { s2d_phase<Shell, 0>(); }
void s2d_callForward<let Shell : int>() { s2d_phase<Shell, 1>(); }
void s2d_callBackward<let Shell : int>() { s2d_phase<Shell, 2>(); }

// A function cannot call its own rules: they may call it, and Slang cannot write a recursion. So it
// only names a *keeper*, a type with a method that asks for them. Slang takes a field to hold any
// type that is ever put into it, and the entry point calls that method on the field.
public interface IS2DKeeper { void s2d_rules(); }
struct S2DKept { IS2DKeeper keeper; }
__intrinsic_op(makeStruct) S2DKept s2d_kept(IS2DKeeper keeper);  // an assignment may crash Slang
void s2d_mention(S2DKept kept) S2D_CUDA("s2d_touch()")
public void s2d_keeper<K : IS2DKeeper>() { s2d_touch(); }  // each instance stands for one type
// Slang hands the `static` variables only to the functions that use one, and a rule may need them.
public extern void s2d_use_statics() {}
public void s2d_has_rules<K : IS2DKeeper>()
{
    s2d_keeper<K>();
    s2d_mention(s2d_kept(s2d_blank<K>().value));
    s2d_use_statics();
}
struct S2DNoKeeper : IS2DKeeper { int unused; void s2d_rules() {} }
void s2d_ask(S2DKept kept) { kept.keeper.s2d_rules(); }
public void s2d_all_rules() { s2d_ask(s2d_kept(s2d_blank<S2DNoKeeper>().value)); }

// The body of a stub. It is differentiated only if no rule is for that overload.
[ForwardDerivative(s2d_no_derivative)] [BackwardDerivative(s2d_no_derivative)]
public void s2d_no_rule() { s2d_touch(); }
void s2d_no_derivative() { s2d_touch(); }
