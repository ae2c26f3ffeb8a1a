"""Reads AMDGPU assembly. The table follows the memory model in LLVM's AMDGPUUsage."""

import re
from dataclasses import dataclass

from isa import listing
from isa.listing import BARRIER_SIGNALS, BARRIER_SIGNALS_OFFSET, STATE

KERNARG = "<kernarg>"
NOTHING = frozenset()


@dataclass(frozen=True)
class Model:
    scope: dict
    """The modifiers that give each kind of instruction the scope of the system."""
    write_back: str | None
    invalidations: tuple
    counters: dict
    """The pattern of each wait for a counter to reach zero, and what it completes."""


def scope(load="", store="", update="", cache=""):
    return {
        "load": load,
        "store": store,
        "update": update,
        "write-back": cache,
        "invalidate": cache,
    }


LOADS, STORES = {"load", "invalidate"}, {"store", "write-back"}
ONE_COUNTER = {r"s_waitcnt .*vmcnt\(0\)": LOADS | STORES}
CDNA3 = Model(
    scope(load="sc0 sc1", store="sc0 sc1", update="sc1", cache="sc0 sc1"),
    "buffer_wbl2",
    ("buffer_inv",),
    ONE_COUNTER,
)
MODELS = {
    "gfx90a": Model(
        scope(load="glc"), "buffer_wbl2", ("buffer_invl2", "buffer_wbinvl1_vol"), ONE_COUNTER
    ),
    "gfx942": CDNA3,
    "gfx950": CDNA3,
    "gfx1100": Model(
        scope(load="glc"),
        None,
        ("buffer_gl1_inv", "buffer_gl0_inv"),
        {r"s_waitcnt .*vmcnt\(0\)": LOADS, r"s_waitcnt_vscnt null, 0x0$": STORES},
    ),
    "gfx1201": Model(
        scope(*["scope:SCOPE_SYS"] * 4),
        "global_wb",
        ("global_inv",),
        {r"s_wait_loadcnt(_dscnt)? 0x0$": LOADS, r"s_wait_storecnt(_dscnt)? 0x0$": STORES},
    ),
}

ACCESS = re.compile(r"(s|global|flat|buffer)_(load|store|atomic)_(\w+)")
# These have no destination, or one that cannot hold half of an address.
NO_RESULT = re.compile(r"s_(cmp|bitcmp|wait|c?branch|setpc)|ds_(write|store)|v_cmpx")
NO_ADDRESS = re.compile(r"v_cmp|ds_|s_\w+_saveexec|v_lshlrev_b64")
MASK = re.compile(r"v_cmpx|s_and\w*_saveexec|s_(and|andn2|and_not1|xor)_b\d+ exec")
UNMASK = re.compile(r"s_or_saveexec|s_(or|mov)_b\d+ exec")
# Their second operand is a carry out.
TWO_RESULTS = re.compile(r"v_\w+_co_|v_mad_[iu]64")


def jump(text):
    mnemonic, _, label = text.partition(" ")
    branches = mnemonic.startswith(("s_branch", "s_cbranch"))
    return label if branches else None, mnemonic not in ("s_branch", "s_endpgm", "s_setpc_b64")


def operands(text):
    """For each operand, the registers that it names."""
    result = []
    for operand in text.partition(" ")[2].split(", "):
        if match := re.match(r"([sva])\[(\d+):(\d+)\]", operand):
            result.append([f"{match[1]}{n}" for n in range(int(match[2]), int(match[3]) + 1)])
        elif match := re.match(r"[sva]\d+\b|vcc_lo|vcc_hi", operand):
            result.append([match[0]])
        else:
            result.append(["vcc_lo", "vcc_hi"] if operand == "vcc" else [])
    return result


def width(suffix):
    if match := re.search(r"dword(?:x(\d+))?", suffix):
        return 4 * int(match[1] or 1)
    if match := re.search(r"[biuf](\d+)$", suffix):
        return int(match[1]) // 8
    return 1 if "byte" in suffix else 2 if "short" in suffix else 8 if "x2" in suffix else 4


def goes_to_lds(text):
    return text.startswith("global_load_lds") or "lds" in text.split()


def immediate_offset(text):
    match = re.search(r"(?:offset:|, )(-?0x[0-9a-f]+|-?\d+)\b", text)
    return int(match[1], 0) if match else 0


class Origins:
    """Finds the pointer that each address derives from.

    Only the high half of a pointer carries its origin, since the low half also feeds
    computations of alignment, whose results are offsets.
    """

    def __init__(self, compiled):
        pointers = [each for each in listing.parameters(compiled) if each.pointer]
        self.fields = {(KERNARG, each.offset + 4): each.name for each in pointers}
        self.fields[STATE, BARRIER_SIGNALS_OFFSET + 4] = BARRIER_SIGNALS

    def access(self, instruction, held, operation):
        parts = operands(instruction.text)
        returns = (operation == "load" and not goes_to_lds(instruction.text)) or (
            operation == "atomic" and len(parts) == (3 if "flat" in instruction.text else 4)
        )
        result = parts.pop(0) if returns else []
        if operation != "load":
            del parts[1]
        # A buffer resource is four registers, of which the first two are an address.
        size = 4 if instruction.text.startswith("buffer") else 2
        bases = NOTHING.union(*(held.get(part[1], NOTHING) for part in parts if len(part) == size))
        instruction.arrays |= bases - {KERNARG, STATE}
        for index, register in enumerate(result):
            offset = immediate_offset(instruction.text) + 4 * index
            found = frozenset(self.fields.get((base, offset)) for base in bases) - {None}
            yield register, found

    def arithmetic(self, text, held):
        if NO_RESULT.match(text):
            return
        result, *sources = operands(text)
        # Scalar registers spill to single lanes of a vector register.
        lane = text.rpartition(" ")[2]
        if text.startswith("v_writelane"):
            result = [f"{result[0]}.{lane}"]
        elif text.startswith("v_readlane"):
            sources = [[f"{sources[0][0]}.{lane}"]]
        if TWO_RESULTS.match(text):
            yield from ((register, NOTHING) for register in sources.pop(0))
        sources = [each for each in sources if len(each) == len(result)]
        if NO_ADDRESS.match(text):
            sources = []
        for index, register in enumerate(result):
            yield register, NOTHING.union(*(held.get(each[index], NOTHING) for each in sources))

    def trace(self, entry, kernarg):
        before, pending = {entry: {kernarg: frozenset([KERNARG])}}, {entry}
        while pending:
            instruction = min(pending, key=lambda each: each.line)
            pending.remove(instruction)
            held = before[instruction]
            if match := ACCESS.match(instruction.text):
                changes = dict(self.access(instruction, held, match[2]))
            else:
                halves = instruction.text.split(" :: ")
                changes = dict(pair for half in halves for pair in self.arithmetic(half, held))
            after = {register: origins for register, origins in (held | changes).items() if origins}
            for successor in instruction.successors:
                known = before.get(successor)
                merged = after | {r: o | after.get(r, NOTHING) for r, o in (known or {}).items()}
                if merged != known:
                    before[successor] = merged
                    pending.add(successor)


def kernarg_register(text):
    """The high half of the pointer to the arguments, which follows these if they are enabled."""
    earlier = {"private_segment_buffer": 4, "dispatch_ptr": 2, "queue_ptr": 2}
    used = sum(size for name, size in earlier.items() if f"user_sgpr_{name} 1" in text)
    return f"s{used + 1}"


def classify(instruction, model):
    mnemonic, *words = instruction.text.split()
    if match := ACCESS.match(mnemonic):
        instruction.kind = match[2].replace("atomic", "update")
        instruction.width = width(match[3])
        instruction.read_only_path = match[1] == "s"
        if goes_to_lds(instruction.text):
            instruction.route = "copy"
    elif mnemonic.startswith(("v_mfma", "v_wmma")):
        instruction.kind = "multiply"
    elif mnemonic in ("s_barrier", "s_barrier_signal", "wave_barrier"):
        instruction.kind = "barrier"
    elif mnemonic == model.write_back:
        instruction.kind = "write-back"
    elif mnemonic in model.invalidations:
        instruction.kind = "invalidate"
    elif MASK.match(instruction.text):
        instruction.kind = "mask"
    elif UNMASK.match(instruction.text):
        instruction.kind = "unmask"
    instruction.coherent = set(model.scope.get(instruction.kind, "").split()) <= set(words)
    for pattern, kinds in model.counters.items():
        if re.match(pattern, instruction.text):
            instruction.awaits |= kinds


def read(compiled, text):
    model = MODELS[compiled.target]
    code = text.partition(".amdhsa_kernel")[0].replace("; wave barrier", "wave_barrier")
    lines = list(listing.statements(code, ";"))
    entry = [line.text for line in lines].index(compiled.metadata["symbol"] + ":")
    instructions = listing.link(lines[entry:], jump)
    for instruction in instructions:
        classify(instruction, model)
    Origins(compiled).trace(instructions[0], kernarg_register(text))

    private = r"^\s*(\.private_segment_fixed_size: *[1-9].*|\.vgpr_spill_count: *[1-9].*"
    private += r"|\.uses_dynamic_stack: *true|scratch_.*)"
    # gfx90a reaches scratch through a resource too, but not one that is made from an argument.
    buffered = [each for each in instructions if re.match("buffer_(load|store)", each.text)]
    return listing.Listing(
        instructions,
        listing.symmetric_arrays(compiled),
        re.findall(private, text, re.MULTILINE)
        + [each.text for each in buffered if not each.arrays],
        ("drain", "barrier", *(("write-back", "await write-back") if model.write_back else ())),
        model.invalidations,
    )
