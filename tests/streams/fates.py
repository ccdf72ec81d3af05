"""What the random programs call. `fates` holds, by place and item, a pause, an error or a way to leave."""

import queue
import threading
import time

visits = queue.SimpleQueue()  # of this process: place, item and thread


class Fault(Exception):
    pass


ERRORS = [Fault, Fault, SystemExit, StopIteration, KeyboardInterrupt]


def meet(fates, place, item):
    visits.put((place, item, threading.get_ident()))
    fate = fates.get((place, item))
    if isinstance(fate, float):
        time.sleep(fate)
    if isinstance(fate, type):
        raise fate(place, item)
    return fate


def numbers(fates, count):
    visits.put(("opened", 0, threading.get_ident()))
    try:
        for item in range(count):
            meet(fates, -1, item)
            yield item
    finally:
        visits.put(("closed", 0, threading.get_ident()))
