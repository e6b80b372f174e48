"""The true time, whatever user code does to the `time` module."""

import time


class Clock:
    """Reads the clocks, in nanoseconds.

    They are a class's attributes because freezegun replaces every module's. The wall clock is
    `perf_counter`, which on Linux is CLOCK_MONOTONIC too, because time-machine replaces the C code
    of `monotonic`.
    """

    wall_ns = staticmethod(time.perf_counter_ns)
    cpu_ns = staticmethod(time.process_time_ns)
    by_id_ns = staticmethod(time.clock_gettime_ns)
