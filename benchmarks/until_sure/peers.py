"""pyperf and pytest-benchmark with their default settings, each judging by its own rule.

Both measure one side after the other and compare saved results, so one measurement of the
unchanged work is the candidate of one trial and the baseline of the next.
"""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.rig import command_seconds
from benchmarks.until_sure import work

_SETUP = "from work import parse_networks"
_numbers = itertools.count()


class Saved(NamedTuple):
    path: str
    seconds: float


class Pyperf:
    """`compare_to` applies a t-test, and `--min-speed` a threshold on top of it."""

    def measure(self, count):
        path = f"{next(_numbers)}.json"
        words = "timeit", "--setup", _SETUP, f"parse_networks({count})", "--output", path
        return Saved(path, command_seconds(sys.executable, "-m", "pyperf", *words))

    def verdict(self, baseline, candidate, percent=0):
        words = "compare_to", baseline.path, candidate.path, f"--min-speed={percent}"
        said = subprocess.check_output([sys.executable, "-m", "pyperf", *words], text=True)
        return next((word for word in ("slower", "faster") if word in said), "same")


class PytestBenchmark:
    """It has no test, only `--benchmark-compare-fail`: here `min:2%`, or the gate's threshold."""

    def measure(self, count):
        path = f"{next(_numbers)}.json"
        Path("test_it.py").write_text(
            f"{_SETUP}\ndef test_it(benchmark):\n    benchmark(parse_networks, {count})\n"
        )
        words = "test_it.py", f"--benchmark-json={path}"
        return Saved(path, command_seconds(sys.executable, "-B", "-m", "pytest", *words))

    def verdict(self, baseline, candidate, percent=2):
        before, after = (
            json.loads(Path(side.path).read_text())["benchmarks"][0]["stats"]["min"]
            for side in (baseline, candidate)
        )
        change = 100 * (after / before - 1)
        return "slower" if change > percent else "faster" if change < -percent else "same"


def trials(tool, count, percent_more):
    """Yield, for each trial, what the tool says of unchanged work and of more, and its time."""
    shutil.copy(work.__file__, ".")
    baseline = tool.measure(work.parts(0))
    for _ in range(count):
        more = tool.measure(work.parts(percent_more))
        unchanged = tool.measure(work.parts(0))
        yield [
            {
                "verdict": tool.verdict(baseline, candidate),
                "gate_fails": tool.verdict(baseline, candidate, 5) == "slower",
                "seconds": baseline.seconds + candidate.seconds,
            }
            for candidate in (unchanged, more)
        ]
        baseline = unchanged
