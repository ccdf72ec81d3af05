"""The RDD that `accelerate` gives, which lives on the driver."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from itertools import product
from types import MethodType
from typing import Any, Unpack

from pyspark import RDD, RDDBarrier

from spar.excerpts import one_of
from spar.patterns.functions import Options
from spar.patterns.spark.chains import Chain
from spar.patterns.spark.partitions import TAKING
from spar.patterns.spark.steps import Step, checked, step_of

_OWN = frozenset(("map", "filter", "foreach", "_spar", "__class__"))
_TAKERS = ("take", "first", "isEmpty")


def accelerate(rdd: RDD[Any], /, **options: Unpack[Options]) -> AcceleratedRDD:
    """The same RDD, but its `map`, `filter` and `foreach`, and those of the RDDs made from it, compile."""
    if not isinstance(rdd, RDD):
        hint = ". For a DataFrame, use spar.spark.map_in_arrow" * hasattr(rdd, "mapInArrow")
        raise TypeError(f"spar.spark.accelerate takes an RDD, not {one_of(type(rdd))}{hint}")
    plain, chains = (rdd._spar.plain, rdd._spar.chains) if isinstance(rdd, AcceleratedRDD) else (rdd, ())
    return AcceleratedRDD(_Lineage(plain, checked("accelerate", options), chains))


class _Lineage:
    """A plain RDD, and what spar has put before it."""

    def __init__(self, plain: Any, options: Options, chains: tuple[Chain, ...], base: Any = None) -> None:
        """With a `base`, `plain` is what the last of the chains makes of that."""
        self.plain, self.options, self._base = plain, options, base
        self.chains = chains if _is_pipelined(plain) else ()  # that share a task with whatever follows

    def followed_by(self, step: Step, keeps_keys: bool) -> _Lineage:
        base, steps, earlier = self.plain, [step], self.chains
        if self._base is not None and _is_pipelined(base):
            keeps_keys &= base.preservesPartitioning
            base, steps, earlier = self._base, [*earlier[-1].steps, step], earlier[:-1]
        chain = Chain((*steps,), self.options, base.func if _is_pipelined(base) else None, earlier)
        return _Lineage(base.mapPartitionsWithIndex(chain, keeps_keys), self.options, (*earlier, chain), base)


def _is_pipelined(rdd: Any) -> bool:
    """Whether Spark calls its function in the same process as that of the next RDD."""
    return hasattr(rdd, "_is_pipelinable") and bool(rdd._is_pipelinable())


class AcceleratedRDD(RDD[Any]):  # type: ignore[misc, unused-ignore]
    """Stands for a plain RDD, which holds all the state and runs all the other methods."""

    _spar: _Lineage

    def __init__(self, lineage: _Lineage) -> None:
        object.__setattr__(self, "_spar", lineage)

    def map(self, f: Callable[[Any], Any], preservesPartitioning: bool = False) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").startswith("pyspark."):  # as `createDataFrame` does
            return self._spar.plain.map(f, preservesPartitioning)
        return AcceleratedRDD(self._spar.followed_by(step_of("map", f, "map"), preservesPartitioning))

    def filter(self, f: Callable[[Any], object]) -> AcceleratedRDD:
        return AcceleratedRDD(self._spar.followed_by(step_of("filter", f, "filter"), True))

    def foreach(self, f: Callable[[Any], object]) -> None:
        self._spar.followed_by(step_of("foreach", f, "foreach"), False).plain.count()

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN:
            return object.__getattribute__(self, name)
        found = getattr(self._spar.plain, name)
        return _forwarded(self, found) if type(found) is MethodType and not name.startswith("_") else found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._spar.plain, name, value)


def _forwarded(rdd: AcceleratedRDD, method: Callable[..., Any]) -> Callable[..., Any]:
    lineage = rdd._spar

    def adopted(result: Any) -> Any:
        if result is lineage.plain:
            return rdd
        if isinstance(result, RDD) and not isinstance(result, AcceleratedRDD):
            return AcceleratedRDD(_Lineage(result, lineage.options, lineage.chains))
        if isinstance(result, RDDBarrier):
            for name in ("mapPartitions", "mapPartitionsWithIndex"):
                setattr(result, name, _forwarded(rdd, getattr(result, name)))
        return result

    @wraps(method)
    def call(*args: Any, **keywords: Any) -> Any:
        functions = [*filter(callable, (*args, *keywords.values()))]
        for chain in lineage.chains:
            chain.after += functions
        with _taking(rdd.context) if method.__name__ in _TAKERS else nullcontext():
            result = method(*args, **keywords)
        if not isinstance(result, RDD):  # an action is over, and its functions concern no later job
            for chain, function in product(lineage.chains, functions):
                chain.after.remove(function)
        return [*map(adopted, result)] if method.__name__ == "randomSplit" else adopted(result)

    return call


@contextmanager
def _taking(context: Any) -> Iterator[None]:
    """Tells the tasks of this thread's jobs that they will be stopped part of the way through."""
    context.setLocalProperty(TAKING, "true")
    try:
        yield
    finally:
        context.setLocalProperty(TAKING, None)
