"""Lane detection from OpenCV's own filters, with the app's crop, region, thresholds and angles."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np

from apps import lane_detection as app

cv2.setNumThreads(1)  # a frame for each thread scales better than threads inside each filter


def find_lanes(frames: list[np.ndarray], threads: int) -> list[app.Lane]:
    if threads == 1:
        return [_find_lane(frame) for frame in frames]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(_find_lane, frames))


def _find_lane(frame: np.ndarray) -> app.Lane:
    top = int(len(frame) * app.ROAD_TOP)
    blurred = cv2.GaussianBlur(cv2.cvtColor(frame[top:], cv2.COLOR_BGR2GRAY), (5, 5), 0)
    edges = cv2.bitwise_and(cv2.Canny(blurred, app.WEAK_EDGE, app.STRONG_EDGE), _region(*blurred.shape))
    middle = edges.shape[1] // 2
    return app.Lane(
        left=_strongest_line(edges[:, :middle], app.LEANS[0], 0, top),
        right=_strongest_line(edges[:, middle:], math.pi - app.LEANS[-1], middle, top),
    )


@cache
def _region(height: int, width: int) -> np.ndarray:
    return app.in_region(*np.ogrid[:height, :width], height, width).astype(np.uint8) * 255


def _strongest_line(edges: np.ndarray, lowest_angle: float, left: int, top: int) -> app.Line | None:
    height, width = edges.shape
    lines = cv2.HoughLines(
        edges,
        rho=2 * math.hypot(width, height) / app.DISTANCE_BINS,
        theta=app.LEANS[1] - app.LEANS[0],
        threshold=int(app.FEWEST_VOTES * height),
        min_theta=lowest_angle,
        max_theta=lowest_angle + app.LEANS[-1] - app.LEANS[0],
    )
    if lines is None:
        return None
    distance, angle = lines[0].ravel().tolist()
    cos, sin = math.cos(angle), math.sin(angle)
    return app.Line(*[(left + round((distance - y * sin) / cos), top + y) for y in (0, height - 1)])
