"""Has py-spy sample this process's stacks.

It looks from outside, so it needs nothing of the interpreter and slows no function more than
another. A sampler inside could look only between certain instructions, and a tracer inflates calls.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, json

from metewand_worker.measuring.failures import OrderFailed
from metewand_worker.measuring.profiling.profile import SAMPLES_PER_SECOND

_PR_SET_PTRACER = 0x59616D61
_MOST_STRETCHES = 10
_FEWEST_IN_A_STRETCH = 10  # calls, and samples


class StackFrame(Struct, frozen=True):
    file: str
    name: str  # qualified
    line: int  # the function's first


Stack = tuple[StackFrame, ...]  # the outermost first


class _Thread(Struct):
    samples: list[list[int]]


class _Shared(Struct):
    frames: list[StackFrame]


class _Speedscope(Struct):
    profiles: list[_Thread]
    shared: _Shared


class Sampler:
    """Samples every thread by the wall clock, from now until `stop`."""

    def __init__(self, program: str) -> None:
        # Where Yama lets only ancestors look at a process, this lets its children too.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), 0, 0, 0)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        descriptor = self._file.fileno()
        what = f"--pid={os.getpid()}", f"--rate={SAMPLES_PER_SECOND}", "--idle", "--function"
        where = "--format=speedscope", f"--output=/proc/self/fd/{descriptor}"
        self._process = subprocess.Popen(
            [program, "record", *what, *where],
            env={},
            pass_fds=[descriptor],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert self._process.stdout
        if not self._process.stdout.readline():  # which says that it has begun
            raise self._failure()

    def stop(self) -> list[Stack]:
        """Returns the samples, each thread's in their order."""
        with contextlib.suppress(ProcessLookupError):
            self._process.send_signal(signal.SIGINT)
        self._process.communicate()
        with self._file:
            if not (written := self._file.read()):
                raise self._failure()
        record = json.decode(written, type=_Speedscope)
        samples = (sample for thread in record.profiles for sample in thread.samples)
        return [tuple(record.shared.frames[it] for it in sample) for sample in samples]

    def _failure(self) -> OrderFailed:
        said = self._process.communicate()[1].decode(errors="replace").strip().partition("\n")[0]
        return OrderFailed(
            "setup_failure",
            "py-spy can't sample this interpreter. It needs a CPython with the GIL, and a system "
            f"that allows ptrace. It says: {said or 'nothing.'}",
        )


def dispersion(samples: Sequence[Stack], calls: int) -> float:
    """Says how many of these samples are worth one that is independent of the others.

    On a busy machine they come in bursts. Then equal stretches of the calls differ by more than
    chance, which Pearson's statistic measures.
    """
    count = min(min(calls, len(samples)) // _FEWEST_IN_A_STRETCH, _MOST_STRETCHES)
    if count < 2:
        return 1
    size = len(samples) // count
    leaves = [stack[-1:] for stack in samples[: size * count]]
    expected = {leaf: n / count for leaf, n in Counter(leaves).items() if n >= count}
    stretches = [Counter(leaves[start : start + size]) for start in range(0, len(leaves), size)]
    statistic = sum((it[leaf] - n) ** 2 / n for it in stretches for leaf, n in expected.items())
    return max(1, statistic / (count - 1) / max(len(expected) - 1, 1))
