"""What the tests of assembly share."""

import isa
from isa import rules

AMD = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
GPUS = [*AMD, "sm_90"]


def assert_ordered(compiled):
    listing = isa.read(compiled)
    assert not (broken := rules.violations(listing)), "\n".join(broken)
    # The rules would hold of a listing in which nothing had been recognised.
    for found, functions in [
        (rules.signals, ["signal", "barrier"]),
        (rules.polls, ["wait", "poll", "barrier"]),
        (rules.accesses, ["store", "put", "put_bytes", "get_bytes", "dispatch", "combine"]),
    ]:
        wanted = {each.source for each in listing.instructions if each.comes_from(*functions)}
        missed = wanted - {each.source for each in found(listing)}
        assert not missed, f"nothing was recognised in {missed}"
    return listing


def edited(compiled, choose, change=lambda text: ""):
    """The listing once `change` has been made to the instructions that `choose` picks."""
    lines = compiled.asm["asm"].splitlines()
    chosen = list(choose(isa.read(compiled)))
    assert chosen, "there is nothing to change"
    for instruction in chosen:
        lines[instruction.line] = change(instruction.text)
    return isa.read(compiled, "\n".join(lines))


def of_kind(kind):
    return lambda listing: rules.of_kind(listing, kind)
