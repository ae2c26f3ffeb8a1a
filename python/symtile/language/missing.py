"""The names of triton.language that symtile does not have."""

MISSING = frozenset(
    {
        *("dot", "dot_scaled"),
        *("make_block_ptr", "advance", "tensor_descriptor", "make_tensor_descriptor"),
        *("load_tensor_descriptor", "store_tensor_descriptor"),
        *("trans", "T", "permute", "join", "split", "cat", "interleave", "flip", "gather"),
        *("sort", "topk", "bitonic_merge", "histogram"),
        *("rand", "rand4x", "randn", "randn4x", "randint", "randint4x", "philox", "philox_impl"),
        *("pair_uniform_to_normal", "uint_to_uniform_float"),
        *("inline_asm_elementwise", "map_elementwise", "extern_elementwise", "extra"),
        *("float8e4b15", "void", "pi32_t", "const", "constexpr_type", "condition"),
        *("slice", "tuple", "target_info"),
    }
)


def explain_missing(name: str) -> str | None:
    if name in MISSING:
        return f"'{name}' is part of triton.language, but is missing from symtile.language"
    return None
