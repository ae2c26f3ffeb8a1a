"""A meeting of ranks that does not go through their world.

Ranks relay each other's part of a collective, so one that dies as soon as its own call returns
can fail that call on a slower rank. A test whose victim should die later meets here first.
"""

import mmap
import tempfile
import time

MOST_RANKS = 8


def meeting(path=None):
    """Gives `meet(world)`, which serves once for each size of world.

    Forked ranks share their parent's. Ranks that are programs each make one with the same `path`.
    """
    with open(path, "a+b") if path else tempfile.TemporaryFile() as file:
        file.truncate(MOST_RANKS**2)
        here = mmap.mmap(file.fileno(), MOST_RANKS**2)

    def meet(world):
        first = (world.size - 1) * MOST_RANKS
        here[first + world.rank] = 1
        while not all(here[first : first + world.size]):
            time.sleep(0.002)

    return meet
