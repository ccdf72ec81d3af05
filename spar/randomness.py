"""Random numbers without a state, so that any iteration can draw its own."""

from operator import index

_MASK = 2**64 - 1


def mix(x: int) -> int:
    """The finaliser of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


def random(seed: int, *counters: int) -> float:
    """A uniform float in [0, 1) that depends on its arguments alone, each taken modulo 2**64."""
    state = 0
    for part in (seed, *counters):
        state = mix((state ^ index(part)) + 0x9E3779B97F4A7C15 & _MASK)
    value = (mix(state) >> 11) / 2**53
    return value if value < 1.0 else 0.0  # only `float32=True` can round up to 1
