"""Whole programs: launchers, `init`, and what is left when a job ends."""

import os
import secrets
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import symtile as st
from symtile import ranks
from symtile.rendezvous import Membership, from_environment
from symtile.world import Settings

pytestmark = pytest.mark.usefixtures("cpu")

RUN = [sys.executable, "-c", "from symtile.cli import main; main()", "run"]


@pytest.fixture
def script(tmp_path):
    def write(body):
        path = tmp_path / "program.py"
        say = "def say(*words): os.write(1, (' '.join(map(str, words)) + '\\n').encode())"
        path.write_text(f"import os, sys, time, symtile as st\n{say}\n{textwrap.dedent(body)}")
        return str(path)

    return write


def finish(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_run_starts_ranks_that_can_make_one_world_after_another(script):
    program = script("""
        for attempt in range(2):
            with st.init() as world:
                try:
                    if attempt == 0 and world.rank == 1:
                        world.fail("again")
                    say(world.rank, world.all_gather_object(world.rank), *sys.argv[1:])
                except st.PeerError:
                    pass
    """)
    done = finish(*RUN, "-n", "2", program, "-n", "x")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == ["0 [0, 1] -n x", "1 [0, 1] -n x"]


@pytest.mark.parametrize(
    ("before", "after", "status", "words"),
    [
        ("pass", "raise KeyError('boom')", 1, "rank 1 raised KeyError: 'boom'"),
        ("pass", "os.kill(os.getpid(), 9)", 137, "rank 1 was killed by SIGKILL"),
        ("sys.exit(3)", "pass", 3, "rank 1 exited with status 3"),
    ],
)
def test_run_ends_with_the_first_cause(script, before, after, status, words):
    program = script(f"""
        if os.environ["SYMTILE_RANK"] == "1":
            {before}
        world = st.init(timeout=600)
        if world.rank == 1:
            {after}
        world.barrier()
    """)
    done = finish(*RUN, "-n", "2", program)
    assert done.returncode == status
    assert words in done.stderr
    assert "PeerError: the world has failed: rank 1" in done.stderr


def test_survivors_of_a_death_build_a_new_world_with_no_launcher(script):
    program = script("""
        rank, job = int(sys.argv[1]), sys.argv[2]
        with st.init(rank=rank, size=3, job=job, timeout=600) as world:
            try:
                world.barrier()
                if rank == 0:
                    os._exit(0)
                world.barrier()
            except st.PeerError as error:
                say(error)
        with st.init(rank=rank - 1, size=2, job=job) as world:
            say(world.all_gather_object(rank))
    """)
    job = secrets.token_hex(8)
    processes = [
        subprocess.Popen([sys.executable, program, str(rank), job], stdout=subprocess.PIPE)
        for rank in range(3)
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert outputs[1:] == [b"the world has failed: rank 0 died\n[1, 2]\n"] * 2


def test_a_fault_that_nobody_asked_about_fails_the_program(script):
    program = script("""
        import symtile.language as sl

        @st.jit
        def doubt(value):
            sl.device_assert(value == 0, "not zero")

        world = st.init()
        doubt[1](5)
    """)
    done = finish(sys.executable, program)
    assert done.returncode == 1
    assert "not zero" in done.stderr


def test_ranks_that_differ_are_told_how(script):
    program = script("st.init(heap_bytes=1024 << int(os.environ['SYMTILE_RANK']))")
    done = finish(*RUN, "-n", "2", program)
    assert "disagree on heap_bytes: rank 0 has 1024, but rank 1 has 2048" in done.stderr


def test_a_torch_group_is_a_world(script, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    program = script(f"""
        import torch.distributed as dist
        rank = 1 - int(os.environ["SYMTILE_RANK"])
        dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
        with st.init(dist.group.WORLD) as world:
            say(world.all_gather_object(rank))
        dist.destroy_process_group()
    """)
    done = finish(*RUN, "-n", "2", program)
    assert done.stdout == "[0, 1]\n" * 2, done.stderr


def test_with_no_launcher_the_world_has_one_rank():
    with st.init() as world:
        assert (world.rank, world.size, world.all_gather_object(5)) == (0, 1, [5])
        with pytest.raises(st.UsageError, match="close that first"):
            st.init()
        assert st.spawn(lambda inner: inner.size, 2) == [2, 2]


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=1 WORLD_SIZE=2 MASTER_PORT=7 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=7",
        "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=7",
        "PMI_RANK=1 PMI_SIZE=2 PMI_JOBID=7",
    ],
)
def test_launchers_are_recognised(variables):
    environment = dict(pair.split("=") for pair in variables.split())
    assert from_environment(environment) == Membership(1, 2, "7")


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}, "one machine"),
        ({"RANK": "4", "WORLD_SIZE": "4"}, "RANK=4 does not fit WORLD_SIZE=4"),
        ({"RANK": "x", "WORLD_SIZE": "4"}, "RANK must be an integer"),
    ],
)
def test_bad_launcher_variables_are_explained(environment, words):
    with pytest.raises(st.UsageError, match=words):
        from_environment(environment)


@pytest.mark.parametrize("launcher", ["spawn", "run"])
def test_ranks_die_with_a_parent_that_is_killed(script, launcher):
    program = script("""
        def main(world):
            say(os.getpid())
            time.sleep(600)
        main(st.init()) if "SYMTILE_RANK" in os.environ else st.spawn(main, 2)
    """)
    command = [*RUN, "-n", "2"] if launcher == "run" else [sys.executable]
    with subprocess.Popen([*command, program], stdout=subprocess.PIPE) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(2)]
        parent.kill()
        # The pipe closes only when the last rank has gone.
        assert parent.stdout.read() == b""
    while any(map(is_running, pids)):
        time.sleep(0.01)
    assert parent.returncode == -signal.SIGKILL


def test_spawn_leaves_no_descriptor_or_mapping(threads):
    def resources():
        maps = Path("/proc/self/maps").read_text()
        return len(os.listdir("/proc/self/fd")), maps.count("symtile-job")

    st.spawn(lambda world: None, 2, threads=threads)
    before = resources()
    st.spawn(lambda world: world.zeros(4, "int8").shape, 2, threads=threads, proxy=True)
    assert resources() <= before


def test_ranks_in_new_interpreters_find_a_function_of_the_main_module(script):
    # This is how GPU ranks start as processes.
    program = script("""
        from symtile import _runtime, ranks, world

        def main(world, extra):
            return world.all_gather_object(world.rank + extra)

        if __name__ == "__main__":
            task = ranks.Task(main, (10,), world.Settings("cpu", 60, None, 0))
            outcomes = ranks.run_processes(_runtime.Job(2, False), ranks.pickle_task(task))
            say(outcomes[0].result, outcomes[1].error)
    """)
    done = finish(sys.executable, program)
    assert done.stdout == "[10, 11] None\n", done.stderr
    closure = ranks.Task(lambda world: None, (), Settings("cpu", 60, None, 0))
    assert ranks.pickle_task(closure) is None
