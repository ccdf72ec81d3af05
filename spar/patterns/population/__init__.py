"""`spar.Population`: objects that live, refer to each other, are born and die on a device."""

from spar.patterns.population.public import Population

__all__ = ["Population"]
