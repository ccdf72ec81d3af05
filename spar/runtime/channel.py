"""The queue between two steps. It keeps source order, and publishing an item takes no lock."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from spar.runtime.items import Exit, Item

OPEN_ENDED = 1 << 60  # places of a slot, whose writer releases those that it has not used
_ONLY_TUPLES = {tuple}


class Bell:
    """Wakes one thread that has found nothing to do, or the next to find that.

    Unlike a `Condition` it runs no Python under a lock, so it is quick and Ctrl-C cannot break it.
    """

    def __init__(self, lock: threading.RLock) -> None:
        """`lock` is the stream's, under which a thread looks for work. It waits without it."""
        self.lock = lock
        self._silent = threading.Lock()  # held until it rings
        self.wait = self._silent.acquire
        self.wait()

    def ring(self) -> None:
        if self._silent.locked():
            try:
                self._silent.release()
            except RuntimeError:  # another thread has just rung
                pass

    def wait_at_most(self, seconds: float) -> None:
        self.wait(True, seconds)


class Slot:
    """The place of a batch in the order, reserved when the batch is taken and filled item by item."""

    __slots__ = ("expected", "items")

    def __init__(self, expected: int) -> None:
        self.expected = expected
        self.items: list[Item] = []


class Channel:
    """All methods but `wake` need the stream's lock."""

    def __init__(self, readers: Bell, ordered: bool) -> None:
        self.readers, self._ordered = readers, ordered
        self.hungry = False  # a writer that sees this after adding an item must call `wake`
        self.final: Exit | None = None  # once taken; nothing after it ever is
        self.has_exits = False  # among the items that were last taken
        self._slots: deque[Slot] = deque()

    def reserve(self, count: int) -> Slot:
        if self._ordered or not self._slots:
            self._slots.append(slot := Slot(count))
        else:
            (slot := self._slots[-1]).expected += count
        return slot

    def release(self, slot: Slot, count: int) -> None:
        """Gives back places of the last slot."""
        slot.expected -= count
        if not slot.expected:
            self._slots.pop()

    def finish(self, final: Exit) -> None:
        """Ends the stream behind everything that has been reserved."""
        self._slots.append(Slot(1))
        self._slots[-1].items.append(final)
        self.readers.ring()

    def wake(self) -> None:
        self.hungry = False
        self.readers.ring()

    def waiting(self, enough: int) -> int:
        """How many items can be taken now, counted no further than `enough`."""
        self.hungry = True  # before looking, so that no item slips in unseen and unannounced
        count = 0
        for slot in self._slots:
            ready = len(slot.items)
            count += ready
            if ready < slot.expected or count >= enough:
                break
        return count

    def take(self, count: int) -> list[Item]:
        """Up to `count` waiting items, short of a final one."""
        if count == 1 and (slot := self._slots[0]).expected > 1 and type(slot.items[0]) is tuple:
            slot.expected -= 1  # the way of an item through an idle stream, where each step counts
            self.has_exits = False
            return [slot.items.pop(0)]
        taken: list[Any] = []
        while count:
            slot = self._slots[0]
            share = count if count < slot.expected else slot.expected
            taken += slot.items[:share]
            del slot.items[:share]
            count -= share
            slot.expected -= share
            if not slot.expected:
                self._slots.popleft()
        self.has_exits = not _ONLY_TUPLES.issuperset(map(type, taken))
        if self.has_exits:
            for place, item in enumerate(taken):
                if type(item) is not tuple and item.final:
                    self.final = item
                    return taken[:place]
        return taken

    def clear(self) -> None:
        self._slots.clear()
        self.final = None
