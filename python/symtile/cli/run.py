"""`symtile run`: a launcher for programs that call `symtile.init`."""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer


def run(
    program: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Python script.")],
    args: Annotated[list[str] | None, typer.Argument(help="The script's arguments.")] = None,
    ranks: Annotated[int, typer.Option("--ranks", "-n", min=1, max=1024, help="How many.")] = 1,
) -> None:
    """Run a script as several ranks on this machine, each of which calls symtile.init()."""
    raise typer.Exit(run_ranks([sys.executable, str(program), *(args or [])], ranks))


def run_ranks(command: list[str], ranks: int) -> int:
    """Returns zero, or the exit status of the rank that failed first."""
    from symtile import _runtime
    from symtile.ranks import GRACE_SECONDS, describe_exit, follow_parent

    job = _runtime.Job(ranks, threads=False)
    parent = os.getpid()
    shared = {
        "SYMTILE_WORLD_SIZE": str(ranks),
        "SYMTILE_JOB": f"{job.descriptor}:{os.fstat(job.descriptor).st_ino}:{secrets.token_hex(8)}",
    }
    processes: list[subprocess.Popen[bytes]] = []
    failures: dict[int, int] = {}
    try:
        for rank in range(ranks):
            processes.append(
                subprocess.Popen(
                    command,
                    env=os.environ | shared | {"SYMTILE_RANK": str(rank)},
                    stdin=subprocess.DEVNULL if rank else None,
                    pass_fds=[job.descriptor],
                    preexec_fn=lambda: follow_parent(parent),
                )
            )
        deadline = float("inf")
        while time.monotonic() < deadline:
            codes = [process.poll() for process in processes]
            for rank, code in enumerate(codes):
                if code and rank not in failures:
                    failures[rank] = code
                    job.fail(rank, f"rank {rank} {describe_exit(code)}")
                    deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
            if None not in codes:
                break
            time.sleep(0.01)
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()
    if not failures:
        return 0
    # The rank at fault may well be the last to exit.
    first = min(failures, key=lambda rank: rank != job.failed_rank)
    print(f"symtile run: rank {first} {describe_exit(failures[first])}", file=sys.stderr)
    return failures[first] if failures[first] > 0 else 128 - failures[first]
