"""Removing or weakening one call that synchronises, in the libraries' own source."""

import ast
import contextlib
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import symtile as st
import symtile.language as sl
from symtile.language.builder import current

PACKAGE = Path(st.__file__).parent
ORIGINAL = {name: getattr(sl, name) for name in ("wait", "poll", "put", "quiet")}


def _nothing(*args, **kwargs):
    pass


def _wait_for_less(word, value, source=None, mask=None):
    ORIGINAL["wait"](word, value - 1, source, mask)


def _signal_without_release(word, value, peer, op="set", mask=None):
    (sl.atomic_add if op == "add" else sl.atomic_xchg)(word, value, mask, "relaxed", peer=peer)


def _look_once(ptr, flag, source=None, mask=None, word=8):
    return sl.load(ptr, mask, volatile=True)


def _poll_own_words(ptr, flag, source, mask=None, word=8):
    """Without any poll, a rank's race with its own put could hide the one with its peers'."""
    is_own = source == sl.rank()
    ORIGINAL["poll"](ptr, flag, source, is_own if mask is None else mask & is_own, word=word)
    return _look_once(ptr, flag, source, mask, word)


def _put_in_pieces(ptr, value, peer, mask=None, word=None):
    ORIGINAL["put"](ptr, value, peer, mask)


# `put` counts only with `word`, as the signal of a poll.
CHANGES = {
    "wait": {"removed": _nothing, "lowered": _wait_for_less},
    "signal": {"removed": _nothing, "relaxed": _signal_without_release},
    "poll": {"only for itself": _poll_own_words, "removed": _look_once},
    "put": {"removed": _nothing, "torn": _put_in_pieces},
    "barrier": {"removed": _nothing, "only quiet": ORIGINAL["quiet"]},
    "fence": {"removed": _nothing},
    "quiet": {"removed": _nothing},
}


class Mutant(NamedTuple):
    file: str
    function: str
    call: str
    line: int
    change: str
    caller: tuple[str, int, str] | None
    """The file, line and function of one use, where several share the function."""

    def __str__(self):
        use = f" from {self.caller[2]}" if self.caller else ""
        return f"{self.call} in {self.function}{use} {self.change}"


def _calls():
    """Each call in a kernel of the libraries, with its file and the kernel's name."""
    for path in sorted(PACKAGE.rglob("*.py")):
        file = path.relative_to(PACKAGE).as_posix()
        if file.startswith(("language/", "benchmarks/")):
            continue
        for function in ast.walk(ast.parse(path.read_text())):
            decorators = map(ast.unparse, getattr(function, "decorator_list", []))
            if any(each.removeprefix("st.").startswith("jit") for each in decorators):
                calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
                for call in sorted(calls, key=lambda call: call.lineno):
                    yield file, function.name, call


def find_mutants():
    calls = list(_calls())
    for file, function, call in calls:
        prefix, _, name = ast.unparse(call.func).rpartition(".")
        has_word = any(each.arg == "word" for each in call.keywords)
        if prefix != "sl" or name not in CHANGES or (name == "put" and not has_word):
            continue
        uses = [(*use[:1], use[2].lineno, use[1]) for use in calls if _name(use[2]) == function]
        for caller in uses if len(uses) > 1 else [None]:
            for change in CHANGES[name]:
                yield Mutant(file, function, name, call.lineno, change, caller)


def _name(call):
    return ast.unparse(call.func).rpartition(".")[2]


def _forget_compiled_kernels():
    for name, module in list(sys.modules.items()):
        if name.startswith("symtile."):
            for kernel in vars(module).values():
                if isinstance(kernel, st.Kernel):
                    vars(kernel).pop("_launcher", None)


@contextlib.contextmanager
def applied(mutant):
    """Yields a list that gets an entry whenever the mutant is compiled in."""
    original, hits = getattr(sl, mutant.call), []

    def is_at(site, file, line):
        return site is not None and (Path(site.file), site.line) == (PACKAGE / file, line)

    def either(*args, **kwargs):
        site = current().site
        if not is_at(site, mutant.file, mutant.line) or (
            mutant.caller and not is_at(site.caller, *mutant.caller[:2])
        ):
            return original(*args, **kwargs)
        hits.append(site)
        return CHANGES[mutant.call][mutant.change](*args, **kwargs)

    either.__module__ = original.__module__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sl, mutant.call, either)
        _forget_compiled_kernels()
        try:
            yield hits
        finally:
            _forget_compiled_kernels()
