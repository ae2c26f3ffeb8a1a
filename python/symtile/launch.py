"""Launching kernels, waiting for them and timing them."""

from symtile import _runtime
from symtile._runtime import Launcher
from symtile.errors import UsageError

__all__ = ["Launcher", "Timer", "default_target", "synchronize"]


def default_target() -> str:
    """The target outside a world: `SYMTILE_TARGET`, else the GPU found, else "cpu"."""
    return _runtime.default_target()


def synchronize() -> None:
    """Waits for the caller's kernels, prints what they printed and raises what they reported."""
    _runtime.synchronize()


class Timer:
    """Times the work put on the current stream between `start` and `stop`."""

    def __init__(self) -> None:
        self._start = _runtime.Event()
        self._stop = _runtime.Event()
        self._started = self._stopped = False

    def start(self) -> None:
        self._start.record()
        self._started, self._stopped = True, False

    def stop(self) -> None:
        if not self._started:
            raise UsageError("the timer has not been started")
        self._stop.record()
        self._stopped = True

    def seconds(self) -> float:
        """Waits for that work to finish."""
        if not self._stopped:
            raise UsageError("the timer has not been started and stopped")
        return self._stop.seconds_since(self._start)
