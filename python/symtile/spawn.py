"""Starting a world: `spawn` runs its ranks here, and `init` joins a launcher's job."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, TypeVar

from symtile import _runtime, rendezvous
from symtile.errors import Error, UsageError
from symtile.ranks import (
    Outcome,
    Task,
    flush_output,
    pickle_task,
    refuse_recursion,
    run_processes,
    run_threads,
)
from symtile.world import Settings, World, is_integer, wait_until_unneeded

T = TypeVar("T")

_MAX_RANKS = 1024
# Starting a process may take far longer than any later wait should.
_MIN_INIT_SECONDS = 60.0

# The world that `init` made last, and the process that it belongs to.
_joined: tuple[World, int] | None = None


def spawn(
    fn: Callable[..., T],
    ranks: int,
    target: str | None = None,
    threads: bool | None = None,
    check: bool = False,
    timeout: float | None = None,
    heap_bytes: int | None = None,
    *,
    args: Iterable[Any] = (),
    proxy: bool | int = False,
) -> list[T]:
    """Runs `fn(world, *args)` on each of `ranks` ranks of this machine, and returns the results.

    Ranks are processes, or with `threads` threads of this one, which is the default when they
    share a GPU. `timeout` is the seconds that any one wait may take, and `heap_bytes` each rank's
    symmetric memory. `proxy=True` reaches every peer through the command ring, and `proxy=k`
    those outside the rank's group of k. If any rank fails, this raises the first cause.
    """
    refuse_recursion()
    if not callable(fn):
        raise UsageError(f"spawn needs a function to run, not {fn!r}")
    if not is_integer(ranks) or not 1 <= ranks <= _MAX_RANKS:
        raise UsageError(f"ranks must be an integer from 1 to {_MAX_RANKS}, not {ranks!r}")
    task = Task(fn, tuple(args), Settings.check(target, check, timeout, heap_bytes, proxy))
    for_processes = None if threads else _plan_processes(task, ranks, required=threads is not None)
    job = _runtime.Job(ranks, threads=for_processes is None)
    if for_processes is None:
        outcomes = run_threads(job, task)
        _runtime.free_set_aside(task.settings.target)
    else:
        outcomes = run_processes(job, for_processes)
    _raise_first_cause(outcomes, job.failed_rank)
    return [outcomes[rank].result for rank in range(ranks)]


def _plan_processes(task: Task, ranks: int, *, required: bool) -> Task | bytes | None:
    """The task in the form that processes need, or None if threads are the better choice."""
    target = task.settings.target
    if target.startswith("cpu"):
        return task
    if not required and not 1 < ranks <= _runtime.count_devices(target):
        return None
    # A GPU driver does not survive a fork.
    pickled = pickle_task(task)
    if pickled is None and required:
        raise UsageError(
            "GPU ranks that are processes need a function defined at the top level of a module, "
            "and arguments that can be pickled; or pass threads=True"
        )
    return pickled


def _raise_first_cause(outcomes: dict[int, Outcome], failed_rank: int | None) -> None:
    # Outcomes are in order of arrival, which a peer's echo of the cause can win.
    for rank in sorted(outcomes, key=lambda rank: rank != failed_rank):
        if error := outcomes[rank].error:
            error.add_note(f"raised on rank {rank}")
            raise error


def init(
    group: Any = None,
    *,
    target: str | None = None,
    device: int | None = None,
    check: bool = False,
    timeout: float | None = None,
    heap_bytes: int | None = None,
    proxy: bool | int = False,
    rank: int | None = None,
    size: int | None = None,
    job: str | None = None,
) -> World:
    """Joins this process to a world, which is current on all its threads until it is closed.

    The ranks are those of `group`, a `torch.distributed` process group; or those that give the
    same `job` name, each with its `rank` and the `size`; or those that `symtile run`, torchrun,
    mpirun or srun started. Failing all that, the world has one rank. `device` is the GPU's
    number; by default ranks are dealt round the GPUs. The other settings are those of `spawn`.
    """
    global _joined
    if (current := _open_world()) is not None:
        raise UsageError(f"init has already made {current!r}; close that first")
    settings = Settings.check(target, check, timeout, heap_bytes, proxy)
    if device is not None and not (is_integer(device) and 0 <= device < 2**31):
        raise UsageError(f"device must be the number of a GPU, not {device!r}")
    member = _find_membership(group, rank, size, job)
    shared = rendezvous.meet(member, max(settings.timeout, _MIN_INIT_SECONDS))
    try:
        world = World(shared, member.rank, settings, process_wide=True, device=device)
    except Exception as error:
        shared.fail(member.rank, f"rank {member.rank} could not start: {error}")
        raise
    if _joined is None:
        _install_exit_hooks()
    _joined = world, os.getpid()
    return world


def _find_membership(
    group: Any, rank: int | None, size: int | None, job: str | None
) -> rendezvous.Membership:
    if rank is None and size is None and job is None:
        if group is not None:
            return rendezvous.from_torch_group(group)
        return rendezvous.from_environment(os.environ) or rendezvous.Membership(0, 1, "")
    if group is not None or rank is None or size is None or job is None:
        raise UsageError("init takes either a group, or all of rank, size and job")
    if not (is_integer(rank) and is_integer(size) and 0 <= rank < size <= _MAX_RANKS):
        raise UsageError(f"rank {rank!r} does not fit a size of {size!r}, at most {_MAX_RANKS}")
    return rendezvous.Membership(int(rank), int(size), f"named {job}")


def _open_world() -> World | None:
    if _joined is None or _joined[1] != os.getpid() or _joined[0]._native.closed:
        return None
    return _joined[0]


def _install_exit_hooks() -> None:
    previous = sys.excepthook
    process = os.getpid()

    def tell_peers(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if world := _open_world():
            world._fail_with(error)
        previous(kind, error, traceback)

    def leave() -> None:
        if os.getpid() != process:
            return
        try:
            if world := _open_world():
                world.close()
        except Error as error:
            # An exception in an exit handler would leave the exit status at zero.
            previous(type(error), error, error.__traceback__)
            flush_output()
            os._exit(1)
        wait_until_unneeded()

    sys.excepthook = tell_peers
    atexit.register(leave)
