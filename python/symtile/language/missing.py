"""The names of Triton that symtile does not have."""

MISSING = frozenset(
    {
        *("inline_asm_elementwise", "map_elementwise"),
        *("float8e4b15", "void", "pi32_t", "slice", "core", "standard", "str_to_ty"),
        *("constexpr_type", "tuple_type", "tensor_descriptor_type"),
    }
)

MISSING_FROM_PACKAGE = frozenset(
    {
        *("compile", "compiler", "runtime", "backends", "knobs", "testing"),
        *("JITFunction", "KernelInterface", "AsyncCompileMode", "FutureKernel"),
        *("TritonError", "CompilationError", "OutOfResources", "InterpreterError"),
        *("reinterpret", "TensorWrapper", "MockTensor", "must_use_result"),
    }
)


def explain_missing(name: str) -> str | None:
    if name in MISSING:
        return f"'{name}' is part of triton.language, but is missing from symtile.language"
    return None


def explain_missing_from_package(name: str) -> str:
    if name in MISSING_FROM_PACKAGE:
        return f"'{name}' is part of triton, but is missing from symtile"
    return f"module 'symtile' has no attribute '{name}'"
