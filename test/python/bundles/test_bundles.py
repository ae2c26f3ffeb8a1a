"""`symtile aot`, and libsymtile's side of a bundle."""

import json
import operator
import os
import random
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from bundle_making import AOT, HERE, PACKAGE, TUTORIAL, make, program
from outside_project import output

import symtile as st
import symtile.language as sl
from symtile import _runtime, aot
from symtile.aot import archive
from symtile.aot.build import build_bundle
from symtile.benchmarks.c_bundle import Bundle
from symtile.cli.aot import aot as command


@pytest.fixture(autouse=True)
def cpu(monkeypatch):
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "kernels.bundle"
    report = json.loads(make(TUTORIAL, path, "cpu,gfx942,sm_90", "--json"))
    assert report["kernels"] == {"cpu": 6, "gfx942": 6, "sm_90": 6}
    return path


def opened(folder, *exports):
    (folder / "b").write_bytes(build_bundle(exports, ["cpu"], 1, None)[0])
    return Bundle(folder / "b")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("start", "end"), [(0, 2048), (1, 2049), (0, 5), (7, 7)])
def test_a_variant_fits_each_call(kernels, dtype, start, end):
    x = st.to_device(np.arange(2060, dtype=dtype))
    Bundle(kernels).call("scale", x=x[start:end], factor=-2.0)
    wanted = np.arange(2060, dtype=dtype)
    wanted[start:end] *= -2
    np.testing.assert_array_equal(x.numpy(), wanted)


def test_a_bundle_beside_pythons_kernels_runs_its_own(kernels):
    printed = output(sys.executable, HERE / "beside_python.py", kernels)
    assert json.loads(printed) == [10, 20, 30, 40]


@pytest.mark.parametrize("nodes", ["aaa", "aab"])
def test_a_c_program_launches_a_distributed_kernel(kernels, nodes):
    command = [program("shift.c", kernels.parent), kernels, st.job_id("127.0.0.1")]
    ranks = [
        subprocess.Popen([*command, str(rank), node], stdout=subprocess.PIPE, text=True)
        for rank, node in enumerate(nodes)
    ]
    assert [(each.communicate()[0], each.returncode) for each in ranks] == [("2500\n", 0)] * 3


def test_a_bundle_is_the_same_wherever_it_is_made(kernels, tmp_path):
    shutil.copy(TUTORIAL, tmp_path)
    uncached = os.environ | {"SYMTILE_CACHE_DIR": "", "PYTHONHASHSEED": "5"}
    make(TUTORIAL.name, kernels.name, "sm_90,gfx942,cpu", "-j1", cwd=tmp_path, env=uncached)
    for made in kernels, kernels.with_suffix(".h"):
        assert (tmp_path / made.name).read_bytes() == made.read_bytes()


def test_format_1_still_opens(monkeypatch):
    """The file is as it was first written. Its CPU code is for x86-64."""
    if os.uname().machine != "x86_64":
        pytest.skip("the stored bundle is for x86-64")
    x = np.arange(9, dtype="float32")
    Bundle(HERE / "format-1.bundle").call("scale", x=x, factor=3.0)
    np.testing.assert_array_equal(x, np.arange(9) * 3)


FLOATS, INTEGERS = np.zeros(8, "float32"), np.zeros(8, "int32")


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("scale", {"x": INTEGERS, "factor": 1.0}, "no variant of scale fits.*x to be float32"),
        ("scale", {"x": FLOATS[::2], "factor": 1.0}, "argument 'x': it must be contiguous"),
        ("scale", {"x": FLOATS, "factor": 1}, "the header does not match the bundle"),
        ("shift", {"x": INTEGERS, "inbox": INTEGERS[:3]}, "shift: inbox is too small"),
        ("grow", {}, "has no function grow"),
    ],
)
def test_a_bad_call_is_named(kernels, function, arguments, message):
    with pytest.raises(st.UsageError, match=message):
        Bundle(kernels).call(function, **arguments)


def test_a_bundle_that_cannot_be_used_says_why(kernels, tmp_path, monkeypatch):
    good, path = kernels.read_bytes(), tmp_path / "bad"
    with monkeypatch.context() as later:
        later.setattr(archive, "FORMAT", archive.FORMAT + 1)
        newer = archive.Archive().finish([])
    with monkeypatch.context() as later:
        later.setattr(_runtime, "ABI_VERSION", _runtime.ABI_VERSION + 1)
        newer_library = archive.Archive().finish([])
    for data, message in [
        (b"", "is not a symtile bundle"),
        (good[:-1], "is damaged: it is cut short"),
        (good[:14], "is damaged: it is cut short"),
        (good + b"\n", "is damaged: it has bytes past its end"),
        (good[:12] + b"\x09" + good[13:], "is damaged: its index has the wrong checksum"),
        (newer, "is too new: it has format 2"),
        (newer_library, "is too new: .* of the device library"),
        (archive.Archive().finish([("cpu", "vax", (0,) * 4)]), "processors, only for vax"),
    ]:
        path.write_bytes(data)
        with pytest.raises(st.UsageError, match=message):
            Bundle(path)
    os.mkfifo(tmp_path / "pipe")
    for other, message in [("none", "No such file"), ("pipe", "not a symtile"), (".", "not a sym")]:
        with pytest.raises(st.UsageError, match=message):
            Bundle(tmp_path / other)
    monkeypatch.setenv("SYMTILE_TARGET", "gfx950")
    with pytest.raises(st.UsageError, match="no code for gfx950, only for cpu, gfx942, sm_90"):
        Bundle(kernels)


def test_a_flipped_bit_is_an_error_or_does_no_harm(kernels, tmp_path):
    good, flips, refused = kernels.read_bytes(), random.Random(0), 0
    for at in [*range(80), *flips.sample(range(len(good)), 300)]:
        bad = bytearray(good)
        bad[at] ^= 1 << flips.randrange(8)
        (tmp_path / "bad").write_bytes(bad)
        x = np.ones(16, "float32")
        try:
            bundle = Bundle(tmp_path / "bad")
            try:
                bundle.call("scale", x=x, factor=2.0)
            finally:
                bundle.close()
        except st.UsageError as error:
            assert "is damaged" in str(error) or "not a symtile bundle" in str(error)
            refused += 1
        else:
            assert (x == 2).all()
    assert refused > 70


def test_a_table_of_nonsense_with_the_right_checksum_is_refused(kernels, tmp_path):
    data, noise = kernels.read_bytes(), random.Random(1)
    rest, blobs = data[20 + struct.unpack_from("<I", data, 16)[0] :], []
    while rest:
        stream = zlib.decompressobj()
        blobs.append(stream.decompress(rest))
        rest = stream.unused_data
    table = next(each for each in blobs if b"inbox is too small" in each)
    for end in noise.sample(range(len(table)), 200):
        made = archive.Archive()
        blob = made.add(table[:end] + noise.randbytes(noise.randrange(4)) + b"\xff")
        (tmp_path / "bad").write_bytes(made.finish([("cpu", "", blob)]))
        with pytest.raises(st.UsageError, match="is damaged"):
            Bundle(tmp_path / "bad")


@st.jit
def store_all(out, values, SIZE: sl.constexpr = 1):
    for at, value in enumerate(values):
        sl.store(out + at, value)


def test_formulas_mean_what_they_do_in_python(tmp_path):
    names = "add sub mul floordiv mod and_ or_ eq ne lt le gt ge".split()  # noqa: SIM905
    rules = [*(getattr(operator, each) for each in names), aot.minimum, st.cdiv]

    def results(a, b):
        return [rule(*pair) for rule in rules for pair in ((a, b), (a, 3), (-5, b))]

    @aot.export(out=aot.array(1), a="int32", b="int32")
    def compute(target, out, a, b):
        values = *(each.of("int64") for each in results(a, b)), aot.rank, aot.world_size, -7
        yield aot.Launch(store_all, 1, out.of("int64"), values)

    bundle, out = opened(tmp_path, compute), np.zeros(3 * len(rules) + 3, "int64")
    for a, b in (7, 2), (-7, 2), (7, -2), (-8, -2), (3, 3), (0, 5), (-(2**31), 2**31 - 1):
        bundle.call("compute", out=out, a=a, b=b)
        assert out.tolist() == [*results(a, b), 0, 1, -7]


def test_what_a_kernel_cannot_take_is_refused(tmp_path):
    @aot.export(out=aot.array(1, strided=True), a="int32")
    def square(target, out, a):
        yield aot.Launch(store_all, a, out.of("int64"), (a * a,))

    bundle, out = opened(tmp_path, square), np.zeros(1, "int64")
    far = np.lib.stride_tricks.as_strided(out, (2,), (2**31,))
    for array, a, message in (out, 2**16, r"a \* a"), (out, -1, "a >= 0"), (far, 1, "2 GiB"):
        with pytest.raises(st.UsageError, match=f"no variant.*{message}"):
            bundle.call("square", out=array, a=a)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda x, n: aot.Launch(store_all, 1, x, ()), r"x.of\(dtype\)"),
        (lambda x, n: aot.Launch(store_all, 1 if n > 3 else 2), "cannot branch on it"),
        (lambda x, n: aot.Launch(store_all, 1, x.of("int8"), (), n), "SIZE .* is a constexpr"),
        (lambda x, n: aot.Launch(store_all, 1, FLOATS, ()), "memory of this process"),
        (lambda x, n: aot.Launch(store_all, n * 0.5), "only with 64-bit integers"),
        (lambda x, n: aot.Launch(store_all, (n, 2), persistent=True), "a grid of one side"),
        (lambda x, n: None, "must yield Launches"),
    ],
)
def test_a_bad_export_is_named(tmp_path, launch, message):
    @aot.export(x=aot.array(1), n="int32")
    def bad(target, x, n):
        yield launch(x, n)

    with pytest.raises(st.UsageError, match=message):
        opened(tmp_path, bad)


def test_a_failed_build_names_the_line_and_keeps_the_old_bundle(tmp_path):
    source, bundle = tmp_path / "k.py", tmp_path / "k.bundle"
    source.write_text("from symtile import aot\n@aot.export()\ndef f(target):\n    yield 1 / 0\n")
    bundle.write_text("old")
    done = subprocess.run([*AOT, source, "--target=cpu", "-o", bundle], capture_output=True)
    assert done.returncode == 1
    assert b"k.py:4: cannot be exported: ZeroDivisionError" in done.stderr
    assert bundle.read_text() == "old"


def test_only_files_that_it_could_have_written_are_replaced(tmp_path):
    source = tmp_path / "k.py"
    source.write_text("from symtile import aot\n@aot.export()\ndef f(target):\n    return []\n")
    for _ in range(2):
        command(str(source), ["cpu"], tmp_path / "ours.bundle")
    (tmp_path / "mine.h").write_text("int mine;")
    os.mkfifo(tmp_path / "pipe")
    for name, message in ("mine.bundle", "mine.h is not from symtile"), ("pipe", "must be a file"):
        with pytest.raises(st.UsageError, match=message):
            command(str(source), ["cpu"], tmp_path / name)
    assert (tmp_path / "mine.h").read_text() == "int mine;" and (tmp_path / "pipe").is_fifo()


def test_the_header_numbers_dtypes_as_bundles_do():
    header = (PACKAGE / "include/symtile/symtile.h").read_text()
    for number, name in enumerate(_runtime.DTYPES, 1):
        assert f"SYMTILE_{name.upper()} = {number}" in header
