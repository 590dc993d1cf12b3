// Instructions of our own, by which values enter and leave SPIR-V without any buffer layout.
// Their numbers are unused in GLSL.std.450; targets/drjit/spirv/markers.py gives them their meaning.

public T s2d_input<T>(int group)
{
    return spirv_asm { result:$$T = OpExtInst glsl450 1000 $group };
}

public void s2d_output<T>(int group, T value)
{
    spirv_asm { result:$$int = OpExtInst glsl450 1001 $group $value };
}

[TreatAsDifferentiable] [__readNone]
public T s2d_detach<T>(T value)
{
    return spirv_asm { result:$$T = OpExtInst glsl450 1002 $value };
}

// Starts the body of each loop that has [MaxIters], which SPIR-V does not record.
public void s2d_iteration(int bound)
{
    spirv_asm { result:$$int = OpExtInst glsl450 1003 $bound };
}

// Stands in for [ForceInline] where the lowering has to see each call.
__attributeTarget(FunctionDeclBase) attribute_syntax [S2DCall] : NoInlineAttribute;
