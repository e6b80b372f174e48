"""Decides which candidates of `measurement-repetitions: auto` need another round."""

import math
from collections import Counter
from collections.abc import Iterator

from metewand_daemon.analysis import verdicts
from metewand_daemon.analysis.budget import Budget
from metewand_daemon.analysis.design import MIN_BLOCKS
from metewand_daemon.analysis.evidence import weigh_alone
from metewand_daemon.analysis.goals import Goal, goals_of, margin
from metewand_daemon.analysis.pairing import pairings
from metewand_daemon.analysis.series import Group, Series
from metewand_daemon.planning.lineups import Lineup
from metewand_daemon.planning.plan import Plan
from metewand_daemon.protocol.jobs import RunSpec
from metewand_daemon.protocol.records import Attempt

# A look costs time in proportion to the rounds so far, so looks become rarer as those grow.
_LOOKS_PER_DOUBLING = 8

# So many rounds, which only quick commands reach, foretell what the rest of a budget would give.
_ROUNDS_TO_FORETELL = 500

# A command runs once a round, and five runs would miss a cost that comes in every seventh.
# It has run enough once it has both the count and the nanoseconds of any one row.
_ENOUGH_RUNS = ((100, 0), (30, 1e9), (10, 10e9), (MIN_BLOCKS, 60e9))


class Stopping:
    """Follows a run's attempts. Its answers depend on nothing else, so a resumed run agrees."""

    def __init__(self, spec: RunSpec, plan: Plan) -> None:
        self._goals = goals_of(plan, spec.gate)
        self._against = spec.gate.revision if spec.gate else None
        self._added = set(spec.gate.added if spec.gate else ())
        comparisons = max([len(self._goals), *(it.comparisons for it in self._goals.values())])
        self._budget = Budget(spec.budget, plan, comparisons)
        self._series: dict[tuple[str, str], Series] = {}
        self._rounds: Counter[Series] = Counter()
        self._processes: set[str | None] = set()
        self._position = self._round = 0
        self._recent: list[Attempt] = []  # of the round under way, which no decision may see yet

    def add(self, attempt: Attempt) -> None:
        self._begin(attempt.measurement_index)
        self._recent.append(attempt)
        self._budget.add(attempt)

    def wanted(self, lineup: Lineup, round_index: int) -> set[str]:
        """Return the ids of the lineup's candidates to measure in this round."""
        self._begin(round_index)
        name, everyone = lineup.experiment.name, [one.id for one in lineup.candidates]
        known = {it: series for it in everyone if (series := self._series.get((name, it)))}
        if len(known) < len(everyone):
            return set(everyone)
        known = {it: series for it, series in known.items() if not series.skip_reason}
        if not known or (self._against and len(known) < len(everyone)):
            is_early = round_index < MIN_BLOCKS  # a new benchmark still gets a time of its own
            return {it for it, series in known.items() if is_early and series.name in self._added}
        goal, rounds = self._goals[name], max(self._rounds[one] for one in known.values())
        going = {it for it in known.values() if self._rounds[it] == rounds and not it.is_broken}
        if round_index >= MIN_BLOCKS:
            if not self._budget.allows(lineup):
                return set()
            if _is_time_to_look(rounds):
                narrowing = self._budget.narrowing(lineup) if rounds >= _ROUNDS_TO_FORETELL else 0
                going = set(self._unsettled(Group((), [*known.values()]), going, goal, narrowing))
        return {candidate for candidate, series in known.items() if series in going}

    def _begin(self, round_index: int) -> None:
        """Take in the attempts of the rounds before this one."""
        if round_index <= self._round:
            return
        for attempt in self._recent:
            key = attempt.experiment, attempt.candidate
            series = self._series.get(key) or self._series.setdefault(key, Series(attempt))
            process = attempt.context.worker_reuse.process
            series.add(attempt, self._position, process not in self._processes)
            self._processes.add(process)
            self._rounds[series] = max(self._rounds[series], attempt.measurement_index + 1)
            self._position += 1
        self._round, self._recent = round_index, []

    def _unsettled(
        self, group: Group, going: set[Series], goal: Goal, narrowing: float
    ) -> Iterator[Series]:
        if len(group.series) == 1 and not goal.is_gated:
            yield from (alone for alone in going if _is_imprecise(alone, goal, narrowing))
        for sides in pairings(group, self._against):
            if going.issuperset(sides) and _is_open(*sides, goal, narrowing):
                yield from sides


def _is_time_to_look(rounds: int) -> bool:
    doubling = 1 << max(0, rounds.bit_length() - 1)
    return rounds % max(1, doubling // _LOOKS_PER_DOUBLING) == 0


def _is_open(subject: Series, baseline: Series, goal: Goal, narrowing: float) -> bool:
    if goal.is_gated and (subject.failures or baseline.failures):
        return False  # which has decided the gate
    match = verdicts.within_run(subject, baseline, goal)
    conclusion = verdicts.conclude(match, goal.comparisons)
    if narrowing and conclusion.interval and not goal.is_gated:
        ratio = math.exp(match.evidence.log_ratio or 0)
        if not goal.gains_by(narrowing, ratio, conclusion.interval):
            return False
    is_early = bool(conclusion.interval) and _needs_runs(subject, baseline)
    return is_early or not conclusion.settled


def _is_imprecise(series: Series, goal: Goal, narrowing: float) -> bool:
    evidence = weigh_alone(series.samples)
    if (interval := verdicts.own_interval(evidence, goal)) is None:
        return evidence.can_improve
    is_in_reach = margin(interval) * narrowing <= goal.precision < margin(interval)
    return _needs_runs(series) or (evidence.can_improve and is_in_reach)


def _needs_runs(*sides: Series) -> bool:
    """Say whether these are commands that have not run often enough to show a rare cost."""
    if all(side.takes_turns or side.unit for side in sides):
        return False
    samples = [side.samples for side in sides if not side.takes_turns]
    runs, spent = min(map(len, samples)), max(sum(it.time_ns for it in own) for own in samples)
    return not any(runs >= count and spent >= time_ns for count, time_ns in _ENOUGH_RUNS)
