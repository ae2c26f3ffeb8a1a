"""The manual's list of what is missing, held against the installed Triton."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import symtile as st
import symtile.language as sl
from symtile.language import missing
from symtile.options import OPTIONS

triton = pytest.importorskip("triton")
if not triton.__version__.startswith("3.6."):
    pytest.skip("the manual describes Triton 3.6", allow_module_level=True)
tl = triton.language

MANUAL = (Path(__file__).parents[3] / "docs" / "language.md").read_text()


def listed(owner):
    """The names in this owner's rows of the manual's table."""
    section = MANUAL.partition("## Missing from Triton")[2]
    rows = re.findall(rf"^\| {re.escape(owner)} \| `([^`]*)`", section, re.MULTILINE)
    return set(" ".join(rows).split())


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def parameters(function):
    signature = inspect.signature(getattr(function, "fn", function))
    return [each for each in signature.parameters.values() if not each.name.startswith("_")]


def test_the_language():
    absent = {name for name in public(tl) if not hasattr(sl, name)}
    assert absent == listed("`triton.language`") == missing.MISSING
    for name in absent:
        with pytest.raises(AttributeError, match="is missing from"):
            getattr(sl, name)


def test_the_package():
    absent = {name for name in triton.__all__ if not hasattr(st, name)}
    assert absent <= listed("`triton`") == missing.MISSING_FROM_PACKAGE
    for name in missing.MISSING_FROM_PACKAGE:
        assert hasattr(triton, name)
        with pytest.raises(AttributeError, match="is missing from"):
            getattr(st, name)


def test_methods():
    tile = sl.tensor("", sl.float32)
    absent = {name for name in public(tl.tensor) - {"T"} if not hasattr(tile, name)}
    # Block pointers have it, and are not tensors here.
    assert absent == {"advance"}
    assert public(tl.tensor_descriptor) - public(sl.tensor_descriptor) == listed("a descriptor")


def test_extra():
    for vendor in ("cuda", "hip"):
        theirs, ours = (getattr(each.extra, vendor).__all__ for each in (tl, sl))
        assert set(theirs) - set(ours) == listed(f"`extra.{vendor}`")


@pytest.mark.parametrize(("theirs", "ours"), [(tl, sl), (triton, st)], ids=["language", "package"])
def test_functions_take_the_same_parameters(theirs, ours):
    for name in set(theirs.__all__) & set(ours.__all__):
        function = getattr(theirs, name)
        is_made_by_users = name in ("Config", "range", "static_range")
        if not callable(function) or (inspect.isclass(function) and not is_made_by_users):
            continue
        wanted, have = parameters(function), parameters(getattr(ours, name))
        by_name = {each.name: each for each in have}
        for at, each in enumerate(wanted):
            assert each.name in by_name, f"{name} lacks {each.name}"
            if each.kind == each.POSITIONAL_OR_KEYWORD:
                assert have[at].name == each.name, name
            if each.default is not each.empty:
                assert by_name[each.name].default is not each.empty, name


def test_launch_options():
    from triton.backends.amd.compiler import HIPOptions
    from triton.backends.nvidia.compiler import CUDAOptions

    theirs = {
        field.name for each in (HIPOptions, CUDAOptions) for field in dataclasses.fields(each)
    }
    assert theirs - OPTIONS == listed("launch options")
    assert all(re.search(rf"[` ]{name}[` =]", MANUAL) for name in OPTIONS)
