"""`symtile doctor` on this very machine, and `--pair` between real ranks."""

import json
import os
import subprocess

import pytest
from made_up import COMMAND

import symtile as st
import symtile.language as sl
from symtile.doctor import pair
from symtile.doctor.report import visit_pair


def run(*words, **variables):
    command = [*COMMAND, *map(str, words)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "doctor.py"
    path.write_text("from symtile.cli import main\nif __name__ == '__main__':\n    main()\n")
    return path


def test_two_ranks_that_it_starts(one_target):
    result = run("doctor", "--pair", "--json", SYMTILE_TARGET=one_target)
    report = json.loads(result.stdout)
    assert report["pair"], report["findings"]
    assert result.returncode == (not report["healthy"])
    (link,) = report["pair"]["links"]
    assert (link["peer"], link["path"], report["pair"]["target"]) == (1, "mapped", one_target)
    assert link["latency_seconds"] > 0 and link["bytes_per_second"] > 0
    assert link["transfer_transport"] in ("direct", "rdma", "tcp")
    assert link["transfer_bytes_per_second"] > 0
    assert report["pair"]["moe"]["matches_numpy"]
    if not one_target.startswith("cpu"):
        gpu = report["machine"]["gpus"][0]
        assert (gpu["arch"], gpu["ordinal"], gpu["problem"]) == (one_target, 0, "")
        assert gpu["pci"]["address"] and gpu["dma_buf"] is not None
        assert gpu["vendor"] not in report["machine"]["gpu_driver_problems"]


def test_the_ranks_of_a_launcher_on_two_nodes(script):
    words = "run", "-n", 3, "--nodes", 2, script, "doctor", "--pair"
    result = run(*words, SYMTILE_TARGET="cpu", SYMTILE_NETWORK="tcp")
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line.split()[1:3] for line in result.stdout.splitlines() if line.startswith("  rank ")]
    assert rows == [["1", "mapped"], ["2", "TCP"]]
    assert result.stdout.count(" GB/s, tcp\n") == 2
    assert result.stdout.count("Dispatch and combine of 48 tokens match NumPy.") == 1


def test_a_fault_of_another_rank_is_reported_by_rank_0(host, script):
    host.nic("bnxt_re0", "bnxt_en", trouble="queue")
    hide = "import os\nif os.environ['SYMTILE_RANK'] == '0': os.environ['MADE_UP_VERBS'] += '0'\n"
    script.write_text(hide + script.read_text())
    words = "run", "-n", 2, script, "doctor", "--pair", "--json", "--root", host.root
    result = run(*words, SYMTILE_TARGET="cpu")
    findings = {each["code"]: each for each in json.loads(result.stdout)["findings"]}
    (subject,) = findings["completion-queue"]["subjects"]
    assert result.returncode == 1 and subject.startswith("bnxt_re0:1 of rank 1 on ")


def test_ranks_that_cannot_connect_still_get_a_report(host):
    options = {"SYMTILE_TARGET": "cpu", "SYMTILE_NETWORK": "verbs"}
    result = run("doctor", "--pair", "--network", "--json", "--root", host.root, **options)
    report = json.loads(result.stdout)
    assert (result.returncode, report["pair"]) == (1, None)
    assert "pair-failed" in [each["code"] for each in report["findings"]]


@st.jit
def pour_short(source, inbox, peer, BYTES: sl.constexpr):
    sl.put_bytes(inbox, source, BYTES, peer)


def test_wrong_data_is_a_fault(host, monkeypatch):
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")
    monkeypatch.setattr(pair, "pour", pour_short)
    report, _ = visit_pair(host.root, network=False, timeout=60)
    assert not report.is_healthy and report.pair is None
    assert "the bytes that rank 0 put are wrong on rank 1" in report.findings[0].cause


@pytest.mark.parametrize("words", [("doctor", "--network"), ("env", "--arch", "gfx942")])
def test_an_option_without_the_one_it_needs(words):
    result = run(*words)
    assert (result.returncode, result.stdout) == (1, "") and " need" in result.stderr
