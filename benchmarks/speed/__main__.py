"""Runs every trial once a round, in a shuffled order and each in a new process."""

import argparse
import json
import random
import statistics
import subprocess
import sys
from collections import defaultdict

from benchmarks.speed import slot_trials, start_trials, suite_trials, task_trials
from metewand_daemon.analysis.units import format_size, format_time

TRIALS = {
    "slots": slot_trials.metewand,
    "benchopt": slot_trials.benchopt,
    "pyperf": slot_trials.pyperf,
    "imports": slot_trials.imports,
    "scripts": start_trials.scripts,
    "commands": start_trials.commands,
    "gate": suite_trials.gate,
    "tasks": task_trials.metewand,
    "ProcessPoolExecutor": task_trials.process_pool_executor,
    "Pool": task_trials.multiprocessing_pool,
    "loky": task_trials.loky,
    "Dask": task_trials.dask,
}


def _time(seconds):
    return format_time(seconds * 1e9)


def _rate(per_second):
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.1f}/s"


ROWS = {
    "reused_slot": ("One more slot, reused worker", _time),
    "fresh_slot": ("One more slot, fresh process", _time),
    "reported": ("Time reported for an empty function", _time),
    "round_trip": ("Empty task, round trip", _time),
    "throughput": ("10,000 empty tasks, one submit each", _rate),
    "map": ("map over 10,000 quick items", _rate),
    "pickled": ("2,000 pickled objects there and back", _rate),
    "durable": ("10,000 empty durable jobs, in bulk", _rate),
    "fan_out": ("Binary fan-out of depth 8", _time),
    "nested_work": ("Nested work, 256 leaves of 10 ms", _time),
    "array": ("A 100 MB array there and back", _time),
    "wake_ups": ("Idle wake-ups", _rate),
    "memory": ("Idle resident memory", format_size),
    "script": ("A script that maps four calls", _time),
    "cold_script": ("The same, with no daemon running", _time),
    "time": ("time --runs 100, two 10 ms commands", _time),
    "gate": ("A gate on cattrs, against its own tool twice", _time),
    "status": ("metewand status", _time),
}


def measure(names, rounds):
    figures = defaultdict(lambda: defaultdict(list))
    shuffler = random.Random(0)
    for number in range(rounds):
        for name in shuffler.sample(names, len(names)):
            print(f"round {number + 1} of {rounds}: {name}", file=sys.stderr)
            command = [sys.executable, "-m", "benchmarks.speed", "--trial", name]
            printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            for contender, found in json.loads(printed.splitlines()[-1]).items():
                for row, figure in found.items():
                    figures[row][contender].append(figure)
    return figures


def show(figures):
    print(f"{'':24}{'median':>12}   metewand over it, and the range over the rounds")
    for row, (title, spell) in ROWS.items():
        ours = figures[row].pop("metewand", None)
        if ours:
            print(f"{title}\n  {'metewand':22}{spell(statistics.median(ours)):>12}")
        for peer, theirs in sorted(figures[row].items()) if ours else ():
            ratios = [mine / its for mine, its in zip(ours, theirs, strict=True) if its]
            spread = ratios and (statistics.median(ratios), min(ratios), max(ratios))
            ratio = "{:.3g}×  ({:.3g} to {:.3g})".format(*spread) if spread else ""
            print(f"  {peer:22}{spell(statistics.median(theirs)):>12}   {ratio}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(TRIALS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trial", choices=TRIALS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.trial:
        print(json.dumps(TRIALS[options.trial]()))
    else:
        show(measure(options.names or list(TRIALS), options.rounds))


if __name__ == "__main__":
    main()
