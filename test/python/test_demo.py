"""`symtile demo` and `symtile bench`, run as a user runs them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import symtile as st
from symtile import demo
from symtile.moe.routing import destinations, skewed_routing

SMALL = "--ranks", "2", "--hidden", "64", "--experts", "16"


def symtile(*arguments):
    command = [sys.executable, "-m", "symtile", *map(str, arguments)]
    environment = os.environ | {"SYMTILE_TARGET": "cpu"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def test_the_demo_checks_times_and_compiles_for_amd():
    done = symtile("demo", "--tokens", "4")
    assert done.returncode == 0, done.stderr
    assert "4 ranks, 16 tokens of 7168 bfloat16, top-8 of 256 experts" in done.stdout
    for expected in (
        "matches NumPy",
        "dispatch",
        "combine",
        "GB/s",
        "for gfx942: dispatch",
        "for gfx950: dispatch",
    ):
        assert expected in done.stdout


@pytest.mark.parametrize(
    "form",
    [
        lambda ids: ids,
        lambda ids: ids.reshape(2, 2, 2).astype(">i2"),
        lambda ids: np.asfortranarray(ids.astype(np.int8)),
    ],
)
def test_a_users_routing_is_replayed(tmp_path, form):
    np.save(tmp_path / "ids.npy", form(np.array([[0, 1], [8, -1], [15, 7], [9, 9]])))
    done = symtile("demo", *SMALL, "--routing", tmp_path / "ids.npy", "--json")
    report = json.loads(done.stdout)
    assert (report["received"], report["top_k"], report["max_tokens"]) == ([2, 3], 2, 2)
    assert report["phases"]["dispatch"]["bytes"] == (4 + 5) * 64 * 2


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (np.array([[0, 16]]), "expert id 16 at [0, 1]"),
        (np.zeros((2, 2)), "expert ids are integers"),
        (np.zeros(4, int), "shaped [tokens, top_k]"),
        (np.zeros((3, 1, 2), int), "ids for 3 ranks, not 2"),
        (np.zeros((2, 0), int), "top_k must be"),
        (np.array([[{}]]), "not a .npy file"),
        (b"0,1\n2,3\n", "not a .npy file"),
        (b"", "not a .npy file"),
    ],
)
def test_a_bad_routing_file_gets_one_line(tmp_path, contents, message):
    path = tmp_path / "ids.npy"
    if isinstance(contents, bytes):
        path.write_bytes(contents)
    else:
        np.save(path, contents)
    done = symtile("demo", *SMALL, "--routing", path)
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_the_demo_notices_a_wrong_result(monkeypatch):
    combine = st.moe.Exchange.combine
    monkeypatch.setattr(st.moe.Exchange, "combine", lambda ex, _, got: combine(ex, got.tokens, got))
    with pytest.raises(st.CheckError, match="differs from NumPy's"):
        demo.run_layer(demo.Layer(64, 16, "bfloat16", list(skewed_routing(2, 4, 16, 2))), "cpu")


def test_made_up_routing_is_skewed_and_limited_to_four_groups():
    ids = skewed_routing(8, 512, 256, 8)
    assert all(len(set(token)) == 8 for token in ids.reshape(-1, 8).tolist())
    assert destinations(ids, 256, 8).sum(-1).max() == 4
    loads = np.bincount(ids.ravel(), minlength=256)
    assert loads.max() > 2 * loads.mean()


def test_the_benchmarks_run_and_say_what_they_skip():
    done = symtile("bench", "--quick", "--json", "--only=moe", "--only=transfer", "--only=signal")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [row["baseline"] for row in report["rows"]] == ["NumPy with gloo"] + ["memcpy"] * 4
    assert (report["version"], report["skipped"]) == (1, {"signal": "it needs a GPU"})
