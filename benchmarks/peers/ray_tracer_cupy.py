"""Launches the hand-written `ray_tracer.cu` through CuPy."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from apps import ray_tracer as app
from benchmarks.peers.flat_scene import flatten, triple

STACK_BYTES_A_CALL = 512  # ptxas gives `trace` a frame of 224 bytes on sm_90


def source() -> str:
    numbers = [f"#define {name} {getattr(app, name)!r}" for name in ("NEAR", "FAINT", "HAZE")]
    vectors = [
        f"#define {name} (Vec3{{{', '.join(map(repr, triple(getattr(app, name))))}}})"
        for name in ("SUN", "SUNLIGHT", "AMBIENT", "HORIZON", "ZENITH")
    ]
    return "\n".join([*numbers, *vectors, Path(__file__).with_name("ray_tracer.cu").read_text()])


@cache
def _kernel(depth: int) -> Any:
    import cupy

    runtime, needed = cupy.cuda.runtime, (depth + 3) * STACK_BYTES_A_CALL
    if runtime.deviceGetLimit(runtime.cudaLimitStackSize) < needed:
        runtime.deviceSetLimit(runtime.cudaLimitStackSize, needed)
    return cupy.RawKernel(source(), "shade", options=("--fmad=false",))


def render(
    width: int,
    height: int,
    frames: int,
    depth: int,
    tile: tuple[int, int] = (16, 8),
    pinned: bool = False,
    wrap: Callable[[Any], Any] = lambda kernel: kernel,
) -> Iterator[np.ndarray]:
    """Uploads, launches and downloads a frame at a time. `wrap` may put a timer around the launch."""
    import cupy
    import cupyx

    launch, stream = wrap(_kernel(depth)), cupy.cuda.get_current_stream()
    grid = (-(-width // tile[0]), -(-height // tile[1]))
    frame = cupy.empty((height, width, 3), np.float32)
    for number in range(frames):
        camera, spheres = map(cupy.asarray, flatten(number))
        sizes = np.int32(width), np.int32(height)
        arguments = (frame, *sizes, camera, spheres, np.int32(len(spheres)), np.int32(depth))
        launch(grid, tile, arguments, stream=stream)
        yield frame.get(out=cupyx.empty_pinned(frame.shape, frame.dtype) if pinned else None)
