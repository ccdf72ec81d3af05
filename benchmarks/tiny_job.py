"""A stream and a pure loop with almost nothing to do: what `benchmarks.startup` runs."""

import numpy as np

import spar

with spar.to_stream():
    for i in range(8):
        row = np.empty(64, np.int64)
        with spar.stage(replicate=True), spar.pure():
            for j in range(64):
                row[j] = i * j
        with spar.stage():
            print(row.sum())
