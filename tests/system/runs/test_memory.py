"""The memory that work adds, against sizes that are known."""

import sys

import pytest

from tests.system.runs.bench import experiment

MIB = 1 << 20

WORK = """
    import ctypes, threading

    PINS = []

    def generate(context):
        return bytes(30 << 20)

    def in_pieces(data, context):  # which glibc keeps once they are freed
        pieces = [b"x" * (64 << 10) for _ in range(320)]
        PINS.append(b"x" * 1000)
        return len(pieces)

    def in_objects(data, context):  # 32 bytes each and 8 in the list; a few stay, and pin arenas
        numbers = list(range(1000, 1000 + (20 << 20) // 40))
        PINS.append(numbers[::5000])

    def in_c(data, context):
        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        libc.free(ctypes.memset(libc.malloc(20 << 20), 1, 20 << 20))

    def in_a_fork(data, context):
        is_sampled = threading.active_count() > 1
        if not (pid := os.fork()):
            held = b"x" * (20 << 20)
            time.sleep(0.3 * is_sampled)
            os._exit(0)
        os.waitpid(pid, 0)

    def returned(data, context):
        return b"x" * (20 << 20)

    def imported(data, context):
        import ballast

    class Prepared:
        def prepare(self, data, context):
            self.index = b"x" * (12 << 20)
        def execute(self):
            return len(b"x" * (8 << 20))
        def reset(self):
            self.index = None
"""


def mebibytes(attempts):
    return {each.implementation: each.timing.memory_bytes / MIB for each in attempts}


def test_each_order_gives_what_the_work_adds_however_it_allocates(bench):
    bench.code(WORK)
    bench.farm.write("ballast.py", "HELD = b'x' * (20 << 20)")
    kept = {"worker_reuse": True, "warmup_runs": 1}
    attempts = bench.run_cleanly(
        experiment("in_pieces in_objects in_c in_a_fork", "paired", policy={"run_order": "paired"}),
        experiment("in_pieces returned imported Prepared program", "kept", 1, kept),
        implementations={"program": {"command": [sys.executable, "-Sc", "b'x' * (40 << 20)"]}},
    )
    paired = mebibytes(each for each in attempts if each.experiment == "paired")
    assert paired == pytest.approx(dict.fromkeys(paired, 20), abs=2)
    others = mebibytes(each for each in attempts if each.experiment == "kept")
    assert 40 < others.pop("program") < 60
    expected = {"in_pieces": 20, "returned": 20, "imported": 0, "Prepared": 20}
    assert others == pytest.approx(expected, abs=2)
