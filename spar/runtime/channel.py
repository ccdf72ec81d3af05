"""The queue between two steps. It keeps source order, and publishing an item takes no lock."""

from __future__ import annotations

import threading
from collections import deque

from spar.runtime.items import Exit, Item


class Slot:
    """The place of a batch in the order, reserved when the batch is taken and filled item by item."""

    __slots__ = ("expected", "items")

    def __init__(self, expected: int) -> None:
        self.expected = expected
        self.items: deque[Item] = deque()


class Channel:
    """All methods but `wake` need the stream's lock, which `readers` is a condition on."""

    def __init__(self, readers: threading.Condition, ordered: bool) -> None:
        self.readers, self._ordered = readers, ordered
        self.hungry = False  # a writer that sees this after adding an item must call `wake`
        self.final: Exit | None = None  # once taken; nothing after it ever is
        self._slots: deque[Slot] = deque()

    def reserve(self, count: int) -> Slot:
        if self._ordered or not self._slots:
            self._slots.append(Slot(0))
        self._slots[-1].expected += count
        return self._slots[-1]

    def finish(self, final: Exit) -> None:
        """Ends the stream behind everything that has been reserved."""
        self._slots.append(Slot(1))
        self._slots[-1].items.append(final)
        self.readers.notify()

    def wake(self) -> None:
        with self.readers:
            self.hungry = False
            self.readers.notify()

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
        taken: list[Item] = []
        while count:
            slot = self._slots[0]
            share, pop = min(count, slot.expected), slot.items.popleft
            taken += [pop() for _ in range(share)]
            count -= share
            slot.expected -= share
            if not slot.expected:
                self._slots.popleft()
        for place, item in enumerate(taken):
            if type(item) is not tuple and item.final:  # type: ignore[union-attr]
                self.final = item  # type: ignore[assignment]
                return taken[:place]
        return taken

    def clear(self) -> None:
        self._slots.clear()
        self.final = None
