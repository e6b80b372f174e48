"""A busy machine: four processes that spin in random bursts."""

import contextlib
import multiprocessing
import os
import random
import time

PROCESSES = 4
MEAN_BURST, MEAN_PAUSE = 0.2, 0.1


def _spin_in_bursts(seed, parent):
    chance = random.Random(seed)
    while os.getppid() == parent:
        until = time.monotonic() + chance.expovariate(1 / MEAN_BURST)
        while time.monotonic() < until:
            pass
        time.sleep(chance.expovariate(1 / MEAN_PAUSE))


@contextlib.contextmanager
def bursts():
    spinners = [
        multiprocessing.Process(target=_spin_in_bursts, args=(seed, os.getpid()))
        for seed in range(PROCESSES)
    ]
    for spinner in spinners:
        spinner.start()
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.join()
