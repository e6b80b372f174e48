"""How often does each tool call a command different from itself?

    python -m benchmarks.same_against_same [--trials N]

Each trial gives each tool ten runs a side. Under load, one process for each CPU works for a share
of the time that rises from none to all over the length of the tool's trial.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from scipy.stats import ttest_ind

from benchmarks.speed.rig import BIN, own_daemon

COMMAND = [sys.executable, "-I", "-S", "-c", "sum(range(1_000_000))"]
RUNS = "10"


def _output(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def metewand():
    both = [shlex.join(COMMAND)] * 2
    printed = _output(BIN / "metewand", "time", *both, "--runs", RUNS, "--output", "json")
    (comparison,) = json.loads(printed)["data"]["comparisons"]
    return {"metewand time": comparison["verdict"] != "inconclusive"}


def pyperf():
    tool = sys.executable, "-m", "pyperf"
    once = "--processes", RUNS, "--values", "1", "--warmups", "0", "--loops", "1"
    for side in ("a.json", "b.json"):
        Path(side).unlink(missing_ok=True)
        _output(*tool, "command", *once, "--output", side, "--", *COMMAND)
    said = _output(*tool, "compare_to", "a.json", "b.json")
    return {"pyperf compare_to": "not significant" not in said}


def hyperfine():
    both = [shlex.join(COMMAND)] * 2
    _output("hyperfine", "--shell=none", "--runs", RUNS, "--export-json", "out.json", *both)
    a, b = json.loads(Path("out.json").read_text())["results"]
    fast, slow = sorted((a, b), key=lambda side: side["mean"])
    ratio = slow["mean"] / fast["mean"]
    spread = ratio * sum((side["stddev"] / side["mean"]) ** 2 for side in (a, b)) ** 0.5
    return {
        "hyperfine: its ratio ± σ leaves out 1": ratio - spread > 1,
        "hyperfine: a t-test on its times": ttest_ind(a["times"], b["times"]).pvalue < 0.05,
    }


def _work_ever_harder(seconds):
    started = time.monotonic()
    while (share := (time.monotonic() - started) / seconds) < 5:  # in case nobody ends it
        busy_until = time.monotonic() + 0.005 * min(share, 1)
        while time.monotonic() < busy_until:
            pass
        time.sleep(0.005 * max(1 - share, 0))


@contextlib.contextmanager
def rising_load(seconds):
    load = [
        multiprocessing.Process(target=_work_ever_harder, args=(seconds,))
        for _ in os.sched_getaffinity(0)
    ]
    for process in load:
        process.start()
    try:
        yield
    finally:
        for process in load:
            process.kill()
            process.join()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=40)
    trials = parser.parse_args().trials
    quiet, loaded = collections.Counter(), collections.Counter()
    lengths = collections.defaultdict(list)
    with own_daemon():
        for _ in range(trials):
            for tool in (metewand, pyperf, hyperfine):
                started = time.monotonic()
                quiet.update(tool())
                lengths[tool].append(time.monotonic() - started)
                # The load slows the trial by about a half.
                with rising_load(1.5 * statistics.median(lengths[tool])):
                    loaded.update(tool())
    print(f"{f'Called different, of {trials}':40}{'quiet':>8}{'rising load':>14}")
    for name in quiet:
        print(f"{name:40}{quiet[name]:>8}{loaded[name]:>14}")


if __name__ == "__main__":
    main()
