"""Under `np.errstate(...="raise")`, guards wherever NumPy might raise. The interpreter settles it."""

from __future__ import annotations

import numpy as np

from spar.kernel import ir
from spar.kernel.context import Context
from spar.kernel.ir import I64, Value

REASON = "`np.errstate` may ask for an error"


def is_strict(cx: Context, event: str | None = None) -> bool:
    modes, quiet = cx.host.path("geterr()"), "SILENT" if cx.is_exact else "QUIET"
    return cx.host.ask(
        f"not {quiet}.issuperset({modes}.values())" if event is None else f"{modes}[{event!r}] not in {quiet}"
    )


def check_float(cx: Context, op: str, args: list[Value], result: Value, kind: type) -> None:
    if not is_strict(cx):
        return
    b, fine = cx.ir, cx.ir.is_finite(result)
    if op not in ("add", "sub") and is_strict(cx, "under"):
        is_normal = b.le(float(np.finfo(kind).tiny), b.fabs(result))
        for arg in args:
            is_normal = b.or_(is_normal, b.eq(arg, 0))
        fine = b.and_(fine, is_normal)
    for arg in args:
        fine = b.or_(fine, b.is_nan(arg))
    cx.guard(fine, REASON)


def check_integer(cx: Context, op: str, x: Value, y: Value, result: Value) -> None:
    if op not in ("add", "sub", "mul", "floordiv", "mod") or not is_strict(cx):
        return
    b = cx.ir
    a, c, wide = (b.cast(each, I64) for each in (x, y, result))
    if op in ("floordiv", "mod"):
        fine = b.and_(b.ne(y, 0), b.or_(b.ne(c, -1), b.ne(x, ir.limits(x.type)[0])))
    else:
        fine = b.and_(b.compute(f"{op}_fits", a, c), b.eq(b.compute(op, a, c), wide))
        fine = b.and_(fine, b.le(0, b.or_(b.or_(a, c), wide))) if x.type == ir.U64 else fine
    cx.guard(fine, REASON)
