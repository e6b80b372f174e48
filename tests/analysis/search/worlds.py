"""Simulated repositories, whose commits' true effects are known, and a noisy machine for them."""

import math
import random
from collections import Counter

from metewand_daemon.analysis.search.bisection import Bisector
from metewand_daemon.analysis.search.graph import CommitGraph, CommitNode
from metewand_daemon.analysis.search.steps import Reading, SearchStep

THRESHOLD = 0.05


class World:
    """Commits are named by number. A benchmark costs the product of its ancestors' factors."""

    def __init__(self, length=0, seed=0, noise=0.0):
        self.random, self.noise = random.Random(seed), noise
        self.commits = {"0": CommitNode([], "Begin", "2020-01-01")}
        self.factors = {"work": {}}  # by benchmark, then by commit
        self.broken = set()
        self.steps = []
        self._ancestors = {"0": 1}  # as bits
        self.tip = self.extend("0", length)

    def add(self, *parents):
        name = str(len(self.commits))
        self.commits[name] = CommitNode(list(parents), f"Change {name}", "2020-01-01")
        self._ancestors[name] = 1 << int(name)
        for parent in parents:
            self._ancestors[name] |= self._ancestors[parent]
        self.tip = name
        return name

    def extend(self, tip, length):
        for _ in range(length):
            tip = self.add(tip)
        return tip

    def graph(self, start="0"):
        added = {it: self.commits[it] for it in self.commits if not self._has(start, it)}
        return CommitGraph(start, self.tip, {start: self.commits[start]} | added)

    def take_steps(self, machine, most=10_000):
        while (step := machine.next_step()) and most:
            question, names = step
            self.steps.append(
                SearchStep(question, {it: self._compare(question, it) for it in names})
            )
            machine.add(self.steps[-1])
            most -= 1
        return machine.findings()

    def bisect(self, start="0"):
        return self.take_steps(Bisector(self.graph(start), self.factors, THRESHOLD, []))

    def _has(self, commit, ancestor):
        return self._ancestors[commit] >> int(ancestor) & 1

    def _cost(self, benchmark, commit):
        factors = self.factors[benchmark].items()
        return sum(math.log(factor) for name, factor in factors if self._has(commit, name))

    def _compare(self, question, benchmark):
        """Looks at 99% intervals after 6, 12, 24 ... rounds, so some 5% of readings mislead."""
        if self.broken & {question.revision, question.against}:
            return Reading(problem="ImportError")
        truth = self._cost(benchmark, question.revision) - self._cost(benchmark, question.against)
        limit = question.threshold and math.log1p(question.threshold)
        precision = math.log1p(0.4 * (question.threshold or THRESHOLD))
        rounds, total, more = 0, 0.0, 6
        while True:
            total += self.random.gauss(more * truth, self.noise * math.sqrt(more))
            rounds = more = rounds + more
            size, margin = total / rounds, 2.58 * self.noise / math.sqrt(rounds) + 1e-9
            has_verdict = abs(size) > margin or abs(size) + margin < precision
            is_precise = has_verdict and margin <= max(precision, abs(size) / 10)
            if is_precise or (limit and abs(abs(size) - limit) > margin):
                bounds = math.exp(size - margin), math.exp(size + margin)
                return Reading(str(len(self.steps)), math.exp(size), bounds)


def _plant(world, count, least=1.1):
    places = world.random.sample(range(1, len(world.commits)), count)
    for place in places:
        world.factors["work"][str(place)] = least * math.exp(world.random.expovariate(3))
    return places


def flat(world):
    world.extend("0", 200)


def one_step(world):
    world.extend("0", 1000)
    _plant(world, 1)


def small_step(world):
    world.extend("0", 1000)
    world.factors["work"][str(world.random.randint(1, 1000))] = 1.07


def several_steps(world):
    world.extend("0", 300)
    *_, last = _plant(world, 3, least=1.2)  # so that no two cancel out
    world.factors["work"][str(last)] = 1 / 1.09


def reverts(world):
    world.extend("0", 300)
    first, second, _ = _plant(world, 3)
    world.factors["work"][str(second)] = 1 / world.factors["work"][str(first)]
    world.optional = {str(first), str(second)}


def broken_commits(world):
    world.extend("0", 300)
    (place,) = _plant(world, 1)
    near = place + world.random.randint(-30, 5)
    places = {*world.random.sample(range(300), 30), *range(near, near + 25)}
    world.broken = {str(it) for it in places if 0 < it < 300}


def merges(world):
    main = ["0"]
    for _ in range(40):
        tip = world.extend(world.random.choice(main[-4:]), world.random.randint(1, 6))
        main.append(world.add(main[-1]))
        if world.random.random() < 0.3:
            tip = world.extend(world.add(tip, main[-1]), world.random.randint(0, 2))
        main.append(world.add(main[-1], tip))
    own = [it for it, commit in world.commits.items() if len(commit.parents) == 1]
    for name in world.random.sample(own, 2):
        world.factors["work"][name] = world.random.uniform(1.1, 2)


def creep(world):
    world.extend("0", 40)
    world.factors["work"] = {str(it): world.random.uniform(1, 1.02) for it in range(1, 41)}


HISTORIES = flat, one_step, small_step, several_steps, reverts, broken_commits, merges, creep


def tally(history, noise, trials):
    """Counts the searches that blame a wrong commit, or miss a step. Gives their lengths too."""
    counts, lengths = Counter(), []
    for seed in range(trials):
        history(world := World(seed=seed, noise=noise))
        factors = world.factors["work"]
        guilty = {name for name, it in factors.items() if max(it, 1 / it) > 1 + THRESHOLD}
        found = [set(it.candidates) for it in world.bisect().culprits]
        counts["wrong"] += any(guilty.isdisjoint(candidates) for candidates in found)
        counts["missed"] += bool(guilty.difference(getattr(world, "optional", ()), *found))
        lengths.append(len(world.steps))
    return counts, sorted(lengths)
