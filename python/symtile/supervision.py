"""What `spawn` and `symtile run` make of the ranks that they start and that fail."""

import os
import time
from collections.abc import Iterable, Mapping

from symtile import _runtime

STUCK_SECONDS = 5.0
"""How long to wait, once no other ranks remain, for those that are stopped or lost."""


def deal_nodes(ranks: int, nodes: int) -> tuple[int, ...]:
    """Each rank's node, when consecutive ranks share one."""
    return tuple(rank * nodes // ranks for rank in range(ranks))


def is_stopped(child: int) -> bool:
    try:
        return os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return False


class Supervisor:
    """Tells ranks of each other's end, and says when to stop waiting for those that remain.

    A failure does not count once other ranks have shrunk the world without its rank.
    """

    def __init__(
        self, size: int, nodes: Mapping[int, int], grace: float, *, threads: bool = False
    ) -> None:
        """`nodes` has the node of each rank that is started here."""
        boards = {node: _runtime.Job(size, threads) for node in set(nodes.values())}
        self.jobs = {rank: boards[node] for rank, node in nodes.items()}
        self._grace = grace
        self._failed_at: dict[int, float] = {}
        self._stuck_since: float | None = None

    def note_failure(self, rank: int, cause: str) -> None:
        if rank not in self._failed_at:
            self._failed_at[rank] = time.monotonic()
            self.jobs[rank].report_end(rank, cause)

    def causes(self) -> list[int]:
        """The ranks whose failures count, the first cause first."""
        if not self._failed_at:
            return []
        furthest = max(job.shrinks(rank) for rank, job in self.jobs.items())
        latest = {rank for rank, job in self.jobs.items() if job.shrinks(rank) == furthest}
        counted = [rank for rank in self._failed_at if rank in latest]
        # The rank at fault may well be the last to end.
        blamed = {self.jobs[rank].blamed_by(rank) for rank in latest}
        return sorted(counted, key=lambda rank: rank not in blamed)

    def is_out_of_patience(self) -> bool:
        now = time.monotonic()
        return any(now - self._failed_at[rank] > self._grace for rank in self.causes())

    def are_stuck(self, running: Iterable[int], pids: Mapping[int, int]) -> bool:
        """Whether some ranks have ended, and the rest have long been stopped or given up."""
        running = list(running)
        jobs = set(self.jobs.values())
        if not 0 < len(running) < len(self.jobs) or not all(
            any(job.is_lost(rank) for job in jobs) or (rank in pids and is_stopped(pids[rank]))
            for rank in running
        ):
            self._stuck_since = None
            return False
        self._stuck_since = self._stuck_since or time.monotonic()
        return time.monotonic() - self._stuck_since > STUCK_SECONDS
