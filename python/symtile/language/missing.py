"""The names of triton.language that symtile does not have."""

MISSING = frozenset(
    {
        "dot_scaled",
        "histogram",
        *("inline_asm_elementwise", "map_elementwise", "extern_elementwise"),
        *("float8e4b15", "void", "pi32_t", "const", "constexpr_type", "condition"),
        *("slice", "tuple", "target_info"),
    }
)


def explain_missing(name: str) -> str | None:
    if name in MISSING:
        return f"'{name}' is part of triton.language, but is missing from symtile.language"
    return None
