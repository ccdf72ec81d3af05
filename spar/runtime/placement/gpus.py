"""Finds the GPUs and compiles for them on a background thread, and shares batches out among them."""

from __future__ import annotations

import atexit
import contextvars
import os
import sys
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spar.devices.base import Device

MAX_OUTSTANDING = 1024  # launches that are remembered for one device
EXIT_SECONDS = 2.0
_GPU_NODES = ("dri", "kfd", "dxg", "nvidia", "mali", "kgsl", "galcore")  # how their names in /dev begin


def accelerator(device: Device) -> Any:
    """None for the CPU back end."""
    return getattr(device, "accelerator", None)


def devices_of(kind: str) -> list[Device]:
    from spar import devices

    return [devices.get(kind, each.index) for each in devices.accelerators(kind)]


def candidates() -> list[Device]:
    """The GPUs that `auto` may use: CUDA's, or else OpenCL's."""
    for kind in ("cuda", "opencl"):
        with suppress(Exception):
            if _has_driver(kind) and (found := [d for d in devices_of(kind) if accelerator(d).is_gpu]):
                return found
    return []


def _has_driver(kind: str) -> bool:
    """A glance, which spares a machine with no GPU the import of CuPy or PyOpenCL."""
    if kind == "opencl":
        return sys.platform != "linux" or any(name.startswith(_GPU_NODES) for name in os.listdir("/dev"))
    import ctypes

    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    except OSError:
        return False


class Preparation:
    """One form's compile for every GPU."""

    def __init__(self) -> None:
        self.done = threading.Event()
        self.ready: list[Device] = []


class Gpus:
    def __init__(self, found: list[Device] | None = None) -> None:
        self.found = found  # None until they have been looked for
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Preparation, Callable[[Device], bool], Callable[[Device], object]]] = (
            deque()
        )
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._outstanding: dict[Device, deque[int]] = defaultdict(lambda: deque(maxlen=MAX_OUTSTANDING))
        self._turns: dict[Device, int] = {}

    @property
    def have_started(self) -> bool:
        return self.found is not None or "cupy" in sys.modules

    @property
    def are_warming(self) -> bool:
        return bool(self._waiting)

    def include(self, device: Device) -> bool:
        if self.found is not None:
            return device in self.found
        return bool((own := accelerator(device)) and own.is_gpu)

    def prepare(self, can_run: Callable[[Device], bool], prepare: Callable[[Device], object]) -> Preparation:
        preparation = Preparation()
        with self._lock:
            if not (self._thread or self._is_closed):
                # In an empty context, or it may inherit warning filters that `_quietly` cannot see.
                run = contextvars.Context().run
                thread = threading.Thread(target=run, args=[self._warm_up], name="spar-warm-up", daemon=True)
                with suppress(RuntimeError):  # no more threads are to be had
                    thread.start()
                    self._thread = thread
                    atexit.unregister(self.close)
                    atexit.register(self.close)
            if self._thread and not self._is_closed:
                self._waiting.append((preparation, can_run, prepare))
            else:
                preparation.done.set()
        return preparation

    def _warm_up(self) -> None:
        with suppress(BaseException), _quietly():
            if self.found is None:
                self.found = candidates()
        self.found = found = self.found or []
        while True:
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return
                preparation, can_run, prepare = job = self._waiting[0]
            for device in found:
                with suppress(BaseException), _quietly():
                    if not self._is_closed and can_run(device):
                        prepare(device)
                        preparation.ready.append(device)
            with self._lock, suppress(ValueError):
                self._waiting.remove(job)
            preparation.done.set()

    def close(self) -> None:
        """Lets the process end. A GPU's start is abandoned, and only a compile under way is finished."""
        with self._lock:
            self._is_closed, thread = True, self._thread
            while self._waiting:
                self._waiting.pop()[0].done.set()
        if thread and self.found is not None:
            # Its frames hold the loop's globals, whose files Python would then never flush.
            thread.join(EXIT_SECONDS)
        if thread and thread.is_alive():
            _skip_native_destructors()

    def least_busy(self, among: Sequence[Device], iterations: int, in_turn: bool) -> Device:
        """Books a launch until `release`. Of idle devices the first is taken, unless they work `in_turn`."""
        if len(among) == 1:
            return among[0]
        with self._lock:
            device = min(among, key=lambda d: (sum(self._outstanding[d]), in_turn and self._turns.get(d, 0)))
            self._turns[device] = max(self._turns.values(), default=0) + 1
            self._outstanding[device].append(iterations)
        return device

    def book(self, device: Device, iterations: int) -> Device:
        if self.found and self.found[1:]:
            with self._lock:
                self._outstanding[device].append(iterations)
        return device

    def release(self, device: Device, iterations: int) -> None:
        """A launch of unknown size was booked as 1, and one on a named device not at all."""
        if booked := self._outstanding.get(device):
            with self._lock, suppress(ValueError):
                booked.remove(iterations if iterations in booked else 1)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides the GPU libraries' warnings. `catch_warnings` would hide other threads' too."""
    warnings.filterwarnings("ignore", module=r"(cupy\w*|cuda|pyopencl|pytools|spar\.devices)(\.|$)")
    filters: Any = warnings.filters
    own = filters[0]
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(own)


def _skip_native_destructors() -> None:
    """They would wait for a driver that is starting, or pull a compiler's tables from under it.

    Python still finalises as usual. Then C's `exit` calls its newest handler, `_exit`, with the status.
    """
    import ctypes

    with suppress(AttributeError, OSError, TypeError):  # only glibc has `on_exit`
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)
        libc.on_exit(libc.fcloseall, None)  # which comes first, and flushes C's files
