"""python -m benchmarks.until_sure [--trials N] [PART...]

Each line of the output is one trial of one tool, repeated: how often each answer came, and how
long that took.
"""

import argparse
import statistics
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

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


def ours_when_quiet(count):
    for percent in (0, 3):
        results = [ours.compare(percent) for _ in range(count)]
        show(f"metewand, quiet, {percent}% more", results, "verdict")


def ours_finely(count):
    results = [ours.compare(1, "--precision", "0.5%") for _ in range(count)]
    show("metewand, quiet, 1% more, to 0.5%", results, "verdict")


def peers_when_quiet(count):
    for name, tool in PEERS.items():
        unchanged, more = zip(*peers.trials(tool, count, 3), strict=True)
        show(f"{name}, quiet, 0% more", unchanged, "verdict")
        show(f"{name}, quiet, 3% more", more, "verdict")


def ours_under_load(count):
    for percent in (0, 10):
        results = [ours.gate(percent) for _ in range(count)]
        show(f"metewand, load, {percent}% more", results, "gate_fails")
    show("metewand, load, 0% more", [ours.compare(0) for _ in range(count)], "verdict")


def peer_under_load(name, count):
    with scratch():
        return list(peers.trials(PEERS[name], count, 10))


def under_load(count):
    """Two tools' trials run at a time, which adds to the load and halves the wait."""
    shares = [len(range(first, count, 4)) for first in range(min(count, 4))]
    with load.bursts(), ProcessPoolExecutor(2) as pool:
        own = pool.submit(ours_under_load, count)
        parts = {name: [pool.submit(peer_under_load, name, it) for it in shares] for name in PEERS}
        own.result()
        for name, some in parts.items():
            unchanged, more = zip(*(trial for it in some for trial in it.result()), strict=True)
            show(f"{name}, load, 0% more", unchanged, "verdict")
            show(f"{name}, load, 0% more", unchanged, "gate_fails")
            show(f"{name}, load, 10% more", more, "gate_fails")


def with_solvers(count):
    for name, design in ("paired", solvers.PAIRED), ("randomized", solvers.RANDOMIZED):
        results = [solvers.trial(*design) for _ in range(count)]
        rounded = [it | {"margin": f"{it['margin']:.1%}"} for it in results]
        show(f"three solvers, {name}", rounded, "margin")


PARTS = {
    "quiet": ours_when_quiet,
    "fine": ours_finely,
    "peers": peers_when_quiet,
    "load": under_load,
    "solvers": with_solvers,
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
