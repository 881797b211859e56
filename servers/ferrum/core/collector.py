"""The garbage collector's settings, for a process of Ferrum's own."""

import atexit
import gc


def spare_the_collector() -> None:
    """By default it walks every loaded module many times as they load, and again at the exit."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
