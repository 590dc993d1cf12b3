// Stand-ins for built-in attributes, which reflection cannot see. Macros rename those to these.

[__AttributeUsage(_AttributeTargets.Function)] public struct S2DKernelAttribute {}
[__AttributeUsage(_AttributeTargets.Function)] public struct S2DTorchEntryAttribute {}
[__AttributeUsage(_AttributeTargets.Function)] public struct S2DUnusedAttribute {}
[__AttributeUsage(_AttributeTargets.Struct)] public struct S2DPyExportAttribute { string name; }
[__AttributeUsage(_AttributeTargets.Function)] public struct S2DMarkedAttribute {}
