"""Reads PTX, in which ordering is a property of the accesses themselves."""

import re
from collections import defaultdict

from isa import listing
from isa.listing import BARRIER_SIGNALS, BARRIER_SIGNALS_OFFSET, STATE

KINDS = {"ld": "load", "ldu": "load", "st": "store", "atom": "update", "red": "update"}
REGISTER = re.compile(r"%rd\d+")


def unguarded(text):
    """The last statement of a line, since inline assembly prepares its operands first."""
    return re.sub(r"^@\S+ ", "", text.rstrip("; }").rpartition("; ")[2])


def jump(text):
    mnemonic, _, label = unguarded(text).partition(" ")
    branches = mnemonic in ("bra", "bra.uni")
    ends = branches or mnemonic in ("ret", "exit")
    return label if branches else None, text.startswith("@") or not ends


def classify(instruction):
    name, *modifiers = unguarded(instruction.text).partition(" ")[0].split(".")
    if name in ("bar", "barrier") and "warp" not in modifiers:
        instruction.kind = "barrier"
    elif name in KINDS and not {"param", "shared"} & set(modifiers):
        lanes = 4 if "v4" in modifiers else 2 if "v2" in modifiers else 1
        ordering = "acquire" if KINDS[name] == "load" else "release"
        instruction.kind = KINDS[name]
        instruction.width = lanes * int(modifiers[-1].lstrip("bsuf")) // 8
        instruction.coherent = {ordering, "sys"} <= set(modifiers)
        instruction.read_only_path = name == "ldu" or "nc" in modifiers


def trace(instructions, parameters):
    """Finds the pointer that each address derives from. Registers are never reused."""
    held, size = defaultdict(set), None
    while size != (size := sum(map(len, held.values()))):
        for instruction in instructions:
            text = unguarded(instruction.text)
            registers = REGISTER.findall(text)
            if match := re.match(r"ld\.param\S* (%rd\d+), \[\w+_param_(\d+)\]", text):
                parameter = parameters[int(match[2])]
                held[match[1]] |= {parameter.name} if parameter.pointer else set()
            elif instruction.kind and (match := re.search(r"\[(%rd\d+)(?:\+(-?\d+))?", text)):
                instruction.arrays = frozenset(held[match[1]] - {STATE})
                if STATE in held[match[1]] and int(match[2] or 0) == BARRIER_SIGNALS_OFFSET:
                    held[registers[0]].add(BARRIER_SIGNALS)
            elif re.match(r"(add|cvta|mad|mov|or|selp)\.\S+ %rd", text):
                held[registers[0]].update(*(held[each] for each in registers[1:]))


def read(compiled, text):
    lines = list(listing.statements(text, "//"))
    entry = next(at for at, line in enumerate(lines) if ".entry " in line.text)
    instructions = listing.link(lines[entry:], jump)
    for instruction in instructions:
        classify(instruction)
    trace(instructions, listing.parameters(compiled))
    scratch = re.findall(r"^.*\.local\b.*", text, re.MULTILINE)
    return listing.Listing(
        instructions, listing.symmetric_arrays(compiled), scratch, ("barrier",), ()
    )
