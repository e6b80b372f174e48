"""How often `bisect` is wrong, and how long it takes, on simulated histories.

Run from the repository's root: python -m benchmarks.simulate_searches [TRIALS]
"""

import sys

from tests.analysis.search import worlds

if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| History | Noise | Wrong commit | Step missed | Comparisons: median | Most | Over 15 |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for history in worlds.HISTORIES:
        for noise in 0.02, 0.10:
            counts, lengths = worlds.tally(history, noise, trials)
            shares = [f"{counts[name] / trials:.1%}" for name in ("wrong", "missed")]
            long = f"{sum(length > 15 for length in lengths) / trials:.1%}"
            name = history.__name__.replace("_", " ")
            cells = name, f"{noise:.0%}", *shares, lengths[trials // 2], lengths[-1], long
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
