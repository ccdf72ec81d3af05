"""Frames go from a pure loop to a plain numeric farm, then to processes, with state in an attribute."""
import hashlib

import numpy as np

import spar


class Exposure:
    def __init__(self):
        self.gain = 1.0

    def run(self, count):
        digest = hashlib.sha256()
        with spar.to_stream(latency=5):
            for n in range(count):
                frame = np.empty((120, 160), np.int64)
                with spar.stage(replicate=True), spar.pure():
                    for y in range(120):
                        for x in range(160):
                            frame[y, x] = (x * y + n * 31) % 251
                with spar.stage(replicate=True):
                    y = runs = 0
                    while y < len(frame):
                        for x in range(1, 160):
                            runs += int(frame[y, x] < frame[y, x - 1])
                        y += 1
                with spar.stage():
                    self.gain = 0.9 * self.gain + runs / 1e5
                with spar.stage(replicate=2, executor="process"):
                    frame[0] = runs
                    label = f"{n}: {self.gain:.6f} {sorted(set(frame[7].tolist()))[:5]}"
                digest.update(label.encode() + frame.tobytes())
        return digest.hexdigest()


exposure = Exposure()
print(exposure.run(40), exposure.gain)
