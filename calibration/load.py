"""Other work on the machine, as a neighbour would bring it."""

import contextlib
import multiprocessing
import random
import time
from collections.abc import Iterator


@contextlib.contextmanager
def bursts() -> Iterator[None]:
    """Two processes that each spin and rest for up to two seconds at a time."""
    workers = [multiprocessing.Process(target=_burst, daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def _burst() -> None:
    while True:
        end = time.monotonic() + random.uniform(0.05, 2)
        while time.monotonic() < end:
            pass
        time.sleep(random.uniform(0.05, 2))
