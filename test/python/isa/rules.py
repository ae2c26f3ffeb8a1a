"""What the assembly of a kernel must satisfy. Each rule yields its violations."""

from isa.listing import walk

ACCESSES = ("load", "store", "update")


def accesses(listing):
    """Those of the kernel's arrays, as opposed to the runtime's own state."""
    found = [each for each in listing.instructions if each.kind in ACCESSES and each.arrays]
    # A barrier that has timed out takes one more look, only to name the late ranks.
    return [each for each in found if not (each.comes_from("barrier") and ".volatile" in each.text)]


def signals(listing):
    return [
        each
        for each in accesses(listing)
        if each.kind != "load" and each.comes_from("signal", "barrier")
    ]


def polls(listing):
    return [
        each
        for each in accesses(listing)
        if each.kind == "load" and each.comes_from("wait", "poll", "barrier")
    ]


def widths(listing, kind, array):
    return {each.width for each in accesses(listing) if each.kind == kind and array in each.arrays}


def of_kind(listing, kind):
    return [each for each in listing.instructions if each.kind == kind]


def loads(listing, array):
    return [each for each in accesses(listing) if each.kind == "load" and array in each.arrays]


def no_scratch(listing):
    for evidence in listing.scratch:
        yield f"uses scratch: {evidence}"


def coherent_loads(listing):
    for each in accesses(listing):
        if each.read_only_path and each.arrays & listing.symmetric:
            yield f"reads symmetric memory through a cache that is not coherent: {each}"


def release(listing):
    """On every path from an access to a signal, the target's release steps come in order."""
    sent = set(signals(listing))
    data = set(accesses(listing)) - sent - set(polls(listing))

    def step(instruction, state):
        done, in_flight = state
        if instruction in data:
            kinds = {"load", "store"} if instruction.kind == "update" else {instruction.kind}
            return 0, in_flight | kinds
        in_flight -= instruction.awaits
        taken = {
            "drain": not in_flight,
            "barrier": instruction.kind == "barrier",
            "write-back": instruction.kind == "write-back" and instruction.coherent,
            "await write-back": "write-back" in instruction.awaits,
        }
        if done < len(listing.release) and taken[listing.release[done]]:
            done += 1
        return done, in_flight

    for each in sent:
        if not each.coherent:
            yield f"a signal lacks system scope: {each}"
    for each, (done, _) in walk(listing.instructions[0], (0, frozenset()), step):
        if each in sent and done < len(listing.release):
            yield f"no {listing.release[done]} before a signal: {each}"


def acquire(listing):
    """After a poll come a wait for it, the invalidations, a wait for them, and then a barrier.

    Waves with no polling lane branch around the invalidations, so those are required on some
    path from the poll. The rest is required on every path.
    """
    looks = set(polls(listing))
    data = set(accesses(listing)) - looks

    def step(instruction, state):
        in_flight, invalidated = state
        if instruction.kind == "barrier":
            return None
        if instruction in looks:
            return frozenset(["load"]), frozenset()
        if instruction.kind == "invalidate" and instruction.coherent:
            return in_flight | {"invalidate"}, invalidated | {instruction.text.split()[0]}
        return in_flight - instruction.awaits, invalidated

    for poll in looks:
        later = list(walk(poll, (frozenset(), frozenset()), step))
        # In PTX, an acquiring look may follow relaxed ones.
        is_repeated = any(each in looks and each.coherent for each, _ in later)
        if not (poll.coherent or ("ld.relaxed.sys" in poll.text and is_repeated)):
            yield f"a poll lacks system scope: {poll}"
        acquired = False
        for each, (in_flight, invalidated) in later:
            if each in data:
                yield f"no barrier between a poll and an access: {each}"
            elif each.kind == "invalidate" and "load" in in_flight:
                yield f"an invalidation may pass its poll: {each}"
            elif each.kind == "barrier":
                acquired |= invalidated == set(listing.invalidations)
                if "invalidate" in in_flight:
                    yield f"a barrier may pass the invalidation before it: {each}"
        if not acquired:
            yield f"no invalidation after a poll: {poll}"


def tma_after_polls(listing):
    """Each TMA copy of symmetric memory, with whether each path to it from a poll is fenced.

    TMA reads through the async proxy. The thread that starts a copy learns of the poll at a
    barrier, so a fence counts only after one.
    """
    looks, found = set(polls(listing)), {}

    def step(instruction, state):
        if instruction in looks:
            return "polled"
        if state == "polled" and instruction.kind == "barrier":
            return "told"
        if state == "told" and instruction.kind == "proxy fence" and instruction.coherent:
            return "fenced"
        return state

    if any(each.route == "tma" for each in listing.instructions):
        for each, state in walk(listing.instructions[0], "idle", step):
            if each.route == "tma" and each.arrays & listing.symmetric and state != "idle":
                found.setdefault(each, set()).add(state == "fenced")
    return found


def fenced_tma(listing):
    """A fence may be under a condition, such as the first step of a loop, so one path will do."""
    for copy, fenced in tma_after_polls(listing).items():
        if True not in fenced:
            yield f"no proxy fence between a poll and a TMA copy: {copy}"


def always_fenced_tma(listing):
    """The stronger rule, for kernels in which nothing makes the fence conditional."""
    for copy, fenced in tma_after_polls(listing).items():
        if False in fenced:
            yield f"a path from a poll to a TMA copy has no proxy fence: {copy}"


def operand_writes(listing):
    """Where a thread's part of a dot's operand arrives in shared memory, other than by TMA."""
    stores = [each for each in of_kind(listing, "shared store") if each.comes_from("dot")]
    return stores + of_kind(listing, "await copies")


def published_operands(listing):
    """wgmma reads through the async proxy, so each writer fences and then comes to a barrier."""
    readers = {each for each in of_kind(listing, "multiply") if each.mnemonic.startswith("wgmma")}
    writes, needed = set(operand_writes(listing)), ("proxy fence", "barrier")

    def step(instruction, missing):
        if instruction in writes:
            return needed
        return missing[1:] if missing and instruction.kind == missing[0] else missing

    if readers:
        for each, missing in walk(listing.instructions[0], (), step):
            if each in readers and missing:
                yield f"no {' and then '.join(missing)} between an operand's write and {each}"


def whole_waves(listing):
    """A multiply takes operands from every lane. The first unmask is taken to end all masks."""

    def step(instruction, is_masked):
        return {"mask": True, "unmask": False}.get(instruction.kind, is_masked)

    for each, is_masked in walk(listing.instructions[0], False, step):
        if is_masked and each.kind == "multiply":
            yield f"a multiply lacks some lanes: {each}"


RULES = no_scratch, coherent_loads, release, acquire, fenced_tma, published_operands, whole_waves


def violations(listing):
    return sorted({violation for rule in RULES for violation in rule(listing)})
