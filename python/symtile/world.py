"""One rank's view of the ranks that run together."""

import gc
import numbers
import pickle
import time
import warnings
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from symtile import _runtime
from symtile.array import Array, Shape, dtype_name, measure, to_host
from symtile.errors import UsageError
from symtile.foreign import direct_torch

T = TypeVar("T")

# Closed worlds whose GPU memory a peer in another process may still be using.
_lingering: list[_runtime.World] = []


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


@dataclass(frozen=True)
class Settings:
    """What `spawn` and `init` are told about the world to make."""

    target: str
    timeout: float
    heap_bytes: int | None
    mapped_group: int
    """Only peers in the same group of this many ranks are mapped; zero maps all."""

    @classmethod
    def check(
        cls,
        target: str | None,
        check: bool,
        timeout: float | None,
        heap_bytes: int | None,
        proxy: bool | int,
    ) -> Self:
        if check:
            raise UsageError("check=True needs the race checker, which is not available yet")
        if target is not None and not isinstance(target, str):
            raise UsageError(f"target must be a string such as 'cpu' or 'gfx942', not {target!r}")
        if timeout is None:
            timeout = _runtime.DEFAULT_TIMEOUT
        if not isinstance(timeout, numbers.Real) or not timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if heap_bytes is not None and not (is_integer(heap_bytes) and 0 < heap_bytes <= 2**46):
            raise UsageError(f"heap_bytes must be an integer from 1 to 2**46, not {heap_bytes!r}")
        if not isinstance(proxy, numbers.Integral) or not 0 <= proxy < 2**31:
            raise UsageError(f"proxy must be a bool or a number of ranks, not {proxy!r}")
        target = target or _runtime.default_target()
        _runtime.count_devices(target)
        return cls(target, float(timeout), heap_bytes, int(proxy))


def describe_exception(error: BaseException) -> str:
    text = str(error).encode(errors="replace").decode()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def wait_until_unneeded() -> None:
    """Keeps this process alive until no peer can be using its GPU memory."""
    while any(world.needed for world in _lingering):
        time.sleep(0.005)
    _lingering.clear()


class World:
    """A rank's handle on its world, made by `spawn` or `init`.

    Allocation, `barrier` and `all_gather_object` are collective: every rank calls them, in the
    same order.
    """

    def __init__(
        self,
        job: _runtime.Job,
        rank: int,
        settings: Settings,
        *,
        process_wide: bool,
        device: int | None = None,
    ) -> None:
        _lingering[:] = [world for world in _lingering if world.needed]
        self._settings = settings
        self._native = native = _runtime.World(
            job,
            rank,
            settings.target,
            device,
            settings.timeout,
            settings.heap_bytes,
            settings.mapped_group,
        )
        native.make_current(process_wide)
        direct_torch(settings.target, native.device, native.stream)

    @property
    def rank(self) -> int:
        return self._native.rank

    @property
    def size(self) -> int:
        return self._native.size

    @property
    def target(self) -> str:
        return self._settings.target

    @property
    def timeout(self) -> float:
        """Seconds that any one wait may take, on the host or in a kernel."""
        return self._settings.timeout

    @property
    def heap_bytes(self) -> int:
        """The size of this rank's symmetric heap."""
        return self._native.heap_bytes

    @property
    def stream(self) -> int:
        """The driver's handle of this rank's own stream; zero is the default stream."""
        return self._native.stream

    def __repr__(self) -> str:
        return f"World(rank={self.rank}, size={self.size}, target={self.target!r})"

    def empty(self, shape: Shape, dtype: Any, cached: bool = False) -> Array:
        """Uninitialised symmetric memory. A `cached` array cannot hold signals."""
        return self._allocate(shape, dtype, cached)

    def zeros(self, shape: Shape, dtype: Any, cached: bool = False) -> Array:
        """Symmetric memory that is zero on every rank by the time any rank returns."""
        return self._allocate(shape, dtype, cached, element=b"\0")

    def full(self, shape: Shape, value: Any, dtype: Any, cached: bool = False) -> Array:
        """Like `zeros`, with a value that may differ between ranks."""
        name = dtype_name(dtype)
        try:
            with warnings.catch_warnings(action="error"):
                element = np.array(value, name).reshape(()).tobytes()
        except (TypeError, ValueError, OverflowError, RuntimeWarning) as error:
            raise UsageError(f"cannot fill an array of {name} with {value!r}: {error}") from None
        return self._allocate(shape, name, cached, element=element)

    def array(self, values: ArrayLike, cached: bool = False) -> Array:
        """A symmetric copy of a NumPy array, whose values may differ between ranks."""
        source = to_host(values)
        return self._allocate(source.shape, source.dtype, cached, b"", source.ctypes.data)

    def _allocate(
        self,
        shape: Shape,
        dtype: Any,
        cached: bool,
        element: bytes = b"",
        contents: int = 0,
    ) -> Array:
        sides, name, nbytes = measure(shape, dtype)
        # How each rank fills its copy is its own affair.
        description = f"an allocation of {'cached ' if cached else ''}{name}{list(sides)}"
        request = (description, nbytes, bool(cached), element, contents)
        try:
            storage = self._native.allocate(*request)
        except _runtime.OutOfMemoryError:
            storage = None
        if storage is None:
            # Every rank gets here together. Cycles may be all that holds some arrays.
            gc.collect()
            storage = self._native.allocate(*request)
        return Array(storage, 0, sides, name)

    def synchronize(self) -> None:
        """Waits for this rank's kernels, and raises what they or a peer reported."""
        self._native.synchronize()

    def barrier(self) -> None:
        """Returns once every rank has finished its kernels and called this."""
        self._native.synchronize()
        self._native.all_gather("barrier", b"")

    def all_gather_object(self, value: T) -> list[T]:
        """Every rank's small, picklable `value`. It does not wait for kernels."""
        try:
            pickled = pickle.dumps(value)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UsageError(f"all_gather_object cannot pickle its value: {error}") from error
        return list(map(pickle.loads, self._native.all_gather("all_gather_object", pickled)))

    def fail(self, message: str) -> None:
        """Fails the world: every rank's waits end, and its calls raise a PeerError."""
        self._native.fail(f"rank {self.rank} failed: {message}")

    def _fail_with(self, error: BaseException) -> None:
        self._native.fail(f"rank {self.rank} raised {describe_exception(error)}")

    def close(self) -> None:
        """Leaves the world, without waiting for any peer. Arrays stay readable."""
        native = self._native
        if native.closed:
            return
        try:
            native.close()
        finally:
            native.stop_being_current()
            if native.needed:
                _lingering.append(native)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self._fail_with(error)
        self.close()
