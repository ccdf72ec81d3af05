"""`spar.PArray`: a lazy array whose chains of steps become pure loops."""

from spar.patterns.parray.array import PArray

__all__ = ["PArray"]
