import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from metewand_daemon.supervisor import time_slices

KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
STATISTICS = Path("/proc/thread-self/sched")


def own_slice():
    return int(re.search(r"se\.slice\s*:\s*(\d+)", STATISTICS.read_text())[1])


@pytest.mark.skipif(KERNEL < (6, 12) or not STATISTICS.exists(), reason="needs Linux 6.12")
def test_only_the_threads_started_in_the_block_have_short_slices():
    usual = own_slice()
    with ThreadPoolExecutor(1) as inside, ThreadPoolExecutor(1) as after:
        with time_slices.short_for_new_threads():
            inside.submit(int).result()
        assert inside.submit(own_slice).result() == 100_000 < usual
        assert after.submit(own_slice).result() == own_slice() == usual
