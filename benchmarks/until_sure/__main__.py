"""python -m benchmarks.until_sure [--trials N] [PART...]

Each line of the output is one trial of one tool, repeated: how often each answer came, and how
long that took.
"""

import argparse
import contextlib
import statistics
from collections import Counter

from benchmarks.speed.rig import own_daemon, scratch
from benchmarks.until_sure import load, ours, peers, solvers

PEERS = {"pyperf": peers.Pyperf(), "pytest-benchmark": peers.PytestBenchmark()}


def show(title, results, key):
    answers = dict(Counter(result[key] for result in results))
    seconds = sorted(result["seconds"] for result in results)
    median, ninth = statistics.median(seconds), seconds[(9 * len(seconds) - 1) // 10]
    print(
        f"{title:48}median {median:5.1f} s, 9 in 10 by {ninth:5.1f} s  {key}: {answers}", flush=True
    )


def quiet(count):
    for percent, options in (0, ()), (3, ()), (1, ("--precision", "0.5%")):
        results = [ours.compare(percent, *options) for _ in range(count)]
        show(" ".join([f"metewand, quiet, {percent}% more", *options]), results, "verdict")


def loaded(count):
    with load.bursts():
        show("metewand, load, 0% more", [ours.compare(0) for _ in range(count)], "verdict")
        for percent in (0, 10):
            results = [ours.gate(percent) for _ in range(count)]
            show(f"metewand, load, {percent}% more", results, "gate_fails")


def peer(name, is_loaded, count):
    percent, state = (10, "load") if is_loaded else (3, "quiet")
    with load.bursts() if is_loaded else contextlib.nullcontext():
        unchanged, more = zip(*peers.trials(PEERS[name], count, percent), strict=True)
    show(f"{name}, {state}, 0% more", unchanged, "verdict")
    if is_loaded:
        show(f"{name}, {state}, 0% more", unchanged, "gate_fails")
    show(f"{name}, {state}, {percent}% more", more, "gate_fails" if is_loaded else "verdict")


def with_solvers(count):
    for name, design in ("paired", solvers.PAIRED), ("randomized", solvers.RANDOMIZED):
        results = [solvers.trial(*design) for _ in range(count)]
        rounded = [it | {"margin": f"{it['margin']:.1%}"} for it in results]
        show(f"three solvers, {name}", rounded, "margin")


PARTS = {
    "quiet": quiet,
    "load": loaded,
    "solvers": with_solvers,
    "pyperf-quiet": lambda count: peer("pyperf", False, count),
    "pyperf-load": lambda count: peer("pyperf", True, count),
    "pytest-benchmark-quiet": lambda count: peer("pytest-benchmark", False, count),
    "pytest-benchmark-load": lambda count: peer("pytest-benchmark", True, count),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--trials", type=int, default=40)
    options = parser.parse_args()
    with own_daemon():
        for name in options.parts or PARTS:
            with scratch():
                PARTS[name](options.trials)


if __name__ == "__main__":
    main()
