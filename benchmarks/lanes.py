"""Lane detection from frames in memory to line coordinates, beside OpenCV's blur, Canny and Hough."""

import itertools
import sys
from collections.abc import Iterable

import numpy as np

import spar
from apps.lane_detection import Lane, MediaError, detect, open_input, synthetic_road
from benchmarks.harness import Contender, Mismatch, Table, on_device, options, pair, peer, positive
from spar import settings

DISTINCT_FRAMES = 256  # longer runs repeat these, to bound memory


def same_lanes(expected: list[Lane], result: list[Lane]) -> str:
    if expected != result:
        raise Mismatch("the lines differ")
    return "identical"


def similar_lanes(expected: list[Lane], result: list[Lane]) -> str:
    """OpenCV's job is only similar: its line runs along one edge of the paint, not down the middle."""
    lines = list(zip(itertools.chain(*expected), itertools.chain(*result), strict=True))
    gaps = [np.abs(np.subtract(ours, theirs)).max() for ours, theirs in lines if ours and theirs]
    if not gaps:
        raise Mismatch("no line was found by both")
    return f"{len(gaps)} of {len(lines)} lines in both, a median of {np.median(gaps):.0f} pixels apart"


def compare(table: Table, source: Iterable[np.ndarray], count: int, devices: list[str]) -> None:
    distinct = list(itertools.islice(source, min(count, DISTINCT_FRAMES)))
    frames = list(itertools.islice(itertools.cycle(distinct), count))
    stream = spar.parallel(detect)

    def find_lanes() -> list[Lane]:
        return [lane for _, lane in stream(frames, draw=False)]

    height, width = frames[0].shape[:2]
    ours = [Contender(f"spar, {device}", on_device(device, find_lanes), same_lanes) for device in devices]
    theirs = [
        Contender(name, peer("with_opencv.find_lanes", frames, threads), similar_lanes)
        for name, threads in (("OpenCV, a frame on each core", settings.workers()), ("OpenCV, one core", 1))
    ]
    table.compare(f"{count} frames of {width}×{height}", ours + theirs, count)


def main() -> None:
    parser = options(__doc__, runs=3)
    parser.add_argument("video", nargs="?", help="a video or image folder, in place of the synthetic road")
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="spar's devices")
    parser.add_argument("--frames", type=positive, default=512, help="frames a run")
    parser.add_argument(
        "--sizes", type=pair, nargs="+", default=[(640, 480), (1242, 375)], help="each as WIDTHxHEIGHT"
    )
    args = parser.parse_args()

    gpu = any(device.startswith("cuda") for device in args.devices)
    table = Table(args.runs, ["opencv-python-headless", "opencv-python"], gpu, unit="frames")
    try:
        roads = [synthetic_road(args.frames, *size) for size in args.sizes]
        for source in [open_input(args.video)[0]] if args.video else roads:
            compare(table, source, args.frames, args.devices)
    except MediaError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
