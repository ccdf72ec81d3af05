"""What generated code calls: streams of stages on threads, and launches of pure loops."""

from spar.deferred import Deferred, selecting
from spar.runtime.history import History, detached, new_key
from spar.runtime.items import DELETED, UNBOUND, Break, Continue, End, Return, variables
from spar.runtime.launch import Launch, Series, map, map_reduce, over, run_batch
from spar.runtime.residency.copies import expose
from spar.runtime.residency.residence import Residence, join_residence
from spar.runtime.steps import farm, last, serial, source
from spar.runtime.stream import pipe

__all__ = [
    "DELETED",
    "UNBOUND",
    "Break",
    "Continue",
    "Deferred",
    "End",
    "History",
    "Launch",
    "Residence",
    "Return",
    "Series",
    "detached",
    "expose",
    "farm",
    "join_residence",
    "last",
    "map",
    "map_reduce",
    "new_key",
    "over",
    "pipe",
    "run_batch",
    "selecting",
    "serial",
    "source",
    "variables",
]
