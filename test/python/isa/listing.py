"""Assembly as a control-flow graph of the events that the memory model speaks of."""

import linecache
import os
import re
from dataclasses import dataclass, field

STATE = "<state>"
BARRIER_SIGNALS = "<barrier signals>"
# offsetof(abi::State, barrierSignals)
BARRIER_SIGNALS_OFFSET = 48


@dataclass(frozen=True)
class Parameter:
    name: str
    offset: int
    pointer: bool
    symmetric: bool


@dataclass(eq=False)
class Instruction:
    line: int
    """Its index among the lines of the assembly."""
    text: str
    source: str
    """The line of Python that it came from."""
    successors: list = field(default_factory=list, repr=False)

    kind: str = ""
    """One of load, store, update, barrier, write-back, invalidate and multiply, or empty.

    On sm_90 also shared store, await copies and proxy fence. On AMD also mask and unmask, which
    switch lanes off and on.
    """
    arrays: frozenset = frozenset()
    """The kernel's arguments that an access's address may derive from."""
    width: int = 0
    route: str = "registers"
    """A load that goes straight to shared memory has "copy" here, or "tma"."""
    coherent: bool = False
    """An access or cache operation has system scope, or a proxy fence covers global memory."""
    read_only_path: bool = False
    """A load goes through a cache that no acquire invalidates."""
    awaits: frozenset = frozenset()
    """The kinds of this wave's earlier instructions that have finished after this one."""

    def __str__(self):
        return f"line {self.line + 1}, `{self.text}`, from `{self.source}`"

    @property
    def mnemonic(self):
        return self.text.partition(" ")[0]

    def comes_from(self, *functions):
        return any(re.search(rf"\b(sl|stt)\.{name}\(", self.source) for name in functions)


@dataclass
class Listing:
    instructions: list
    symmetric: frozenset
    """The arrays that peers may write."""
    scratch: list
    """Evidence of memory that is private to a thread."""
    release: tuple
    """What a signal needs after the block's accesses, in order."""
    invalidations: tuple
    """The mnemonics that make up an acquire; none if the polling load itself acquires."""


def parameters(compiled):
    """The kernel's parameters as they are packed, from its signature in MLIR."""
    if hasattr(compiled, "parameters"):  # Another compiler's kernel.
        return list(compiled.parameters)
    signature = re.search(r"func\.func (?:public )?@.*", compiled.asm["mlir"])[0]
    found, end = [Parameter(STATE, 0, True, False)], 8
    for kind, name in re.findall(r'%\w+: (!symtile\.ptr<.*?>|\w+) \{.*?name = "(.*?)"', signature):
        pointer = kind.startswith("!")
        size = 8 if pointer else max(int(re.search(r"\d+", kind)[0]) // 8, 1)
        offset = -(-end // size) * size
        found.append(Parameter(name, offset, pointer, pointer and "," in kind))
        end = offset + size
    return found


def symmetric_arrays(compiled):
    names = [parameter.name for parameter in parameters(compiled) if parameter.symmetric]
    return frozenset([*names, BARRIER_SIGNALS])


def statements(text, comment):
    """Yields each line that is not blank as an Instruction, labels and directives included."""
    files = {
        number: os.path.join(*re.findall(r'"(.*?)"', names))
        for number, names in re.findall(r'^\s*\.file\s+(\d+)\s+(".*")', text, re.MULTILINE)
    }
    source = ""
    for index, line in enumerate(text.splitlines()):
        words = line.partition(comment)[0].split()
        if words[:1] == [".loc"]:
            source = linecache.getline(files[words[1]], int(words[2])).strip()
        elif words:
            yield Instruction(index, " ".join(words), source)


def link(lines, jump):
    """Drops labels and directives, and gives each instruction its successors.

    `jump` maps an instruction to the label that it may go to, and whether it may fall through.
    """
    instructions, labels = [], {}
    for line in lines:
        if line.text.endswith(":"):
            labels[line.text[:-1]] = len(instructions)
        elif not line.text.startswith("."):
            instructions.append(line)
    for index, instruction in enumerate(instructions):
        label, falls = jump(instruction.text)
        targets = ([labels[label]] if label else []) + ([index + 1] if falls else [])
        instruction.successors = [instructions[at] for at in targets if at < len(instructions)]
    return instructions


def walk(start, state, step):
    """Yields every instruction with every state in which some path from `start` arrives at it.

    `step` gives the state after an instruction, or None to end the path there.
    """
    seen, pending = set(), [(start, state)]
    while pending:
        visit = pending.pop()
        if visit not in seen:
            seen.add(visit)
            yield visit
            if (after := step(*visit)) is not None:
                pending += [(successor, after) for successor in visit[0].successors]
