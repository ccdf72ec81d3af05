"""The fish and the sharks of apps/wator.py, with their mixin and every `super()` written out in each."""

from apps.wator import FISH, FISH_BREEDS_AT, FULL_STOMACH, SHARK, SHARK_BREEDS_AT, Agent


class Fish(Agent):
    COLOUR = FISH

    def __init__(self, cell, age=0):
        cell.agent, self.age = self, age

    def act(self, ocean, here, there):
        if there is not here:
            here.agent, there.agent = None, self
        self.age += 1
        if there is not here and self.age >= FISH_BREEDS_AT:
            self.age = 0
            ocean.new(Fish, here)


class Shark(Agent):
    COLOUR = SHARK

    def __init__(self, cell, age=0):
        cell.agent, self.age, self.energy = self, age, FULL_STOMACH

    def appeal(self, cell):
        return 2 if isinstance(cell.agent, Fish) else 1 if cell.agent is None else 0

    def act(self, ocean, here, there):
        self.energy -= 1
        if there is not here and there.agent is not None:
            ocean.destroy(there.agent)
            self.energy = FULL_STOMACH
        if there is not here:
            here.agent, there.agent = None, self
        self.age += 1
        if there is not here and self.age >= SHARK_BREEDS_AT:
            self.age = 0
            ocean.new(Shark, here)
        if self.energy == 0:
            there.agent = None
            ocean.destroy(self)


SPECIES = Fish, Shark
