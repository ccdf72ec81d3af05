"""Says, of a launch on an accelerator, which arrays cross the bus and which stay."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spar.devices.base import Fresh, Jobs
from spar.runtime.launching import Group
from spar.runtime.residency.copies import TEMPORARY
from spar.runtime.residency.leases import lease_of


def whereabouts(group: Group, jobs: Jobs) -> Iterator[tuple[str, str]]:
    """Each array's name, and what happens to it."""
    for n, buffer in enumerate(group.form.kernel.buffers):
        if buffer.on_device:
            yield buffer.name, "used in place, in the GPU's memory"
        elif isinstance(jobs.kept.get(n), Fresh):
            yield buffer.name, "new, so only copied back"
        elif n in jobs.kept:
            yield buffer.name, _how_it_stays(group, n, jobs.bounds[0][1][n])
        elif buffer.operator:
            yield buffer.name, "reduced on the device, and the result copied back"
        elif not jobs.uses[n].written:
            yield buffer.name, "uploaded for each launch"
        elif jobs.uses[n].is_read:
            yield buffer.name, "uploaded and copied back for each launch"
        else:
            yield buffer.name, "copied back after each launch"


def _how_it_stays(group: Group, n: int, array: Any) -> str:
    kept, lease = group.launches[0].kept, lease_of(array)
    if lease is not None and lease.loops == TEMPORARY:
        return "resident, a temporary that only pure loops use"
    if lease is not None:
        return "resident until other code needs it"
    if n in group.supplied:
        return "resident, uploaded once for the stage's loops"
    if kept is not None and kept.mirrors and kept.mirrors.holding(array):
        return "resident between launches, but for what other code uses"
    return "resident, uploaded once for the stream"
