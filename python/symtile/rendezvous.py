"""How the processes of one job, on one machine, find each other."""

import collections
import errno
import hashlib
import os
import secrets
import socket
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from symtile import _runtime
from symtile.errors import PeerError, UsageError


@dataclass(frozen=True)
class Membership:
    """A process's place in a job. `job` is any text that no other job on the machine uses."""

    rank: int
    size: int
    job: str


@dataclass(frozen=True)
class _Launcher:
    """The environment variables that a launcher sets."""

    rank: str
    size: str
    job: tuple[str, ...]
    local_size: str = ""
    nodes: str = ""


# Innermost first: torchrun, for one, is often started by srun.
_LAUNCHERS = (
    _Launcher("SYMTILE_RANK", "SYMTILE_WORLD_SIZE", ("SYMTILE_JOB",)),
    _Launcher(
        "RANK",
        "WORLD_SIZE",
        ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
        local_size="LOCAL_WORLD_SIZE",
    ),
    _Launcher(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
        local_size="OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    _Launcher(
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        ("SLURM_JOB_ID", "SLURM_STEP_ID"),
        nodes="SLURM_STEP_NUM_NODES",
    ),
    _Launcher("PMI_RANK", "PMI_SIZE", ("PMI_JOBID",), local_size="MPI_LOCALNRANKS"),
)

_ONE_MACHINE = "symtile runs on one machine so far, but this job spans several"

# How many worlds this process has begun in each job, so that a new one meets no stragglers.
_generations: collections.Counter[str] = collections.Counter()


def from_environment(environment: Mapping[str, str]) -> Membership | None:
    """What the launcher that started this process says, if one did."""

    def number(name: str, default: int = 0) -> int:
        try:
            return int(environment.get(name, default))
        except ValueError:
            raise UsageError(f"{name} must be an integer, not {environment[name]!r}") from None

    for launcher in _LAUNCHERS:
        if launcher.rank not in environment or launcher.size not in environment:
            continue
        rank, size = number(launcher.rank), number(launcher.size)
        if not 0 <= rank < size:
            raise UsageError(f"{launcher.rank}={rank} does not fit {launcher.size}={size}")
        if number(launcher.local_size, size) != size or number(launcher.nodes, 1) != 1:
            raise UsageError(_ONE_MACHINE)
        names = [environment[name] for name in launcher.job if name in environment]
        return Membership(rank, size, " ".join(names) or f"children of {os.getppid()}")
    return None


def from_torch_group(group: Any) -> Membership:
    """Collective over a `torch.distributed` process group."""
    import torch.distributed as dist

    if not dist.is_initialized() or not isinstance(group, dist.ProcessGroup):
        raise UsageError(f"group must be a torch.distributed process group, not {group!r}")
    offers: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(offers, (socket.gethostname(), secrets.token_hex(16)), group=group)
    if len({host for host, _ in offers}) > 1:
        raise UsageError(_ONE_MACHINE)
    return Membership(dist.get_rank(group), len(offers), offers[0][1])


def meet(member: Membership, timeout: float) -> _runtime.Job:
    """Rank 0 makes the job and hands it to the others, over a socket that has no file."""
    if member.size == 1:
        return _runtime.Job(1, threads=True)
    _generations[member.job] += 1
    if _generations[member.job] == 1 and (inherited := _inherit(member.job)):
        return inherited
    name = f"{os.getuid()} {member.job} {_generations[member.job]}"
    address = "\0symtile-" + hashlib.sha256(name.encode()).hexdigest()[:32]
    deadline = time.monotonic() + timeout
    if member.rank == 0:
        return _host(address, member.size, deadline)
    job = _visit(address, member.rank, deadline)
    if job.size != member.size:
        text = (
            f"ranks disagree on the world's size: rank 0 has {job.size}, "
            f"but rank {member.rank} has {member.size}"
        )
        job.fail(0, text)
        raise PeerError(text)
    return job


def _inherit(name: str) -> _runtime.Job | None:
    """The job that `symtile run` made, through which it reports ranks that die before `init`."""
    try:
        descriptor, inode, _ = name.split(":")
        if os.fstat(int(descriptor)).st_ino != int(inode):
            return None
    except (ValueError, OSError):
        return None
    return _runtime.Job.attach(int(descriptor))


def _is_same_user(connection: socket.socket) -> bool:
    layout = struct.Struct("iII")
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)
    return bool(layout.unpack(credentials)[1] == os.geteuid())


def _host(address: str, size: int, deadline: float) -> _runtime.Job:
    job = _runtime.Job(size, threads=False)
    missing = set(range(1, size))
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise UsageError("another process is already rank 0 of this job") from None
        listener.listen(size)
        listener.settimeout(0.1)
        while missing and job.failed_rank is None:
            if time.monotonic() > deadline:
                late = ", ".join(f"rank {rank}" for rank in sorted(missing))
                text = f"rank 0 timed out in init; missing: {late}"
                job.fail(0, text)
                raise PeerError(f"{text}; if the job is only slow, raise the `timeout` setting")
            try:
                connection, _ = listener.accept()
                with connection:
                    connection.settimeout(5)
                    if _is_same_user(connection) and len(hello := connection.recv(4)) == 4:
                        socket.send_fds(connection, [b"job"], [job.descriptor])
                        missing.discard(int.from_bytes(hello))
            except (TimeoutError, ConnectionError):
                continue
    return job


def _visit(address: str, rank: int, deadline: float) -> _runtime.Job:
    while (remaining := deadline - time.monotonic()) > 0:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(min(remaining, 3600))
            try:
                connection.connect(address)
                if not _is_same_user(connection):
                    raise PeerError("another user's process poses as rank 0 of this job")
                connection.sendall(rank.to_bytes(4))
                _, descriptors, _, _ = socket.recv_fds(connection, 16, 1)
            except (TimeoutError, ConnectionError, BlockingIOError):
                descriptors = []
        if descriptors:
            try:
                return _runtime.Job.attach(descriptors[0])
            finally:
                os.close(descriptors[0])
        time.sleep(0.005)
    raise PeerError(
        f"rank {rank} timed out in init; missing: rank 0; "
        "if the job is only slow, raise the `timeout` setting"
    )
