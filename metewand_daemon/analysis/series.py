"""Sort attempts into series, one per candidate, and series into the groups that are compared."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from metewand_daemon.analysis.disturbance import load_beside, stall_of, timed_calls
from metewand_daemon.analysis.first_calls import CallTimes
from metewand_daemon.analysis.units import label
from metewand_daemon.protocol.records import Attempt, Host, Parameters


def primary_time(attempt: Attempt) -> str:
    return str(attempt.context.execution_policy.get("primary_time", "timed_wall_time"))


def time_of(attempt: Attempt) -> float | None:
    """Return the time per call that the attempt's policy judges by."""
    time_ns: float | None = getattr(attempt.timing, f"{primary_time(attempt)}_ns")
    return time_ns


class Sample(NamedTuple):
    """What the statistics need of one accepted attempt."""

    time_ns: float  # or a value in its series' `unit`, which may be zero or negative
    stall_ns: float | None  # the part of that time which was the machine's doing, if known
    calls: int
    position: int  # in the schedule
    machine: str
    process: str | None  # in paired order, a name for the round
    seed: int
    repetition: int
    measurement: int
    memory_bytes: int | None
    load: float


class Tally:
    """One candidate's attempts on one machine."""

    def __init__(self, host: Host) -> None:
        self.host = host.name
        self.cpu = host.cpu
        self.attempts = 0
        self.failures: Counter[str] = Counter()
        self.samples: list[Sample] = []
        self.calls = CallTimes()
        self.peak_rss: list[int] = []
        self.metrics: defaultdict[str, list[Any]] = defaultdict(list)


class Series:
    """One implementation configuration's attempts in one group."""

    def __init__(self, first: Attempt) -> None:
        self.first = first
        self.is_paired = first.context.scheduling.run_order == "paired"
        self.takes_turns = False  # as a function does in paired order, where a command runs once
        self.left_thread_working = False
        self.unit: str | None = None  # if it is a suite's benchmark of something other than time
        self.skip_reason: str | None = None  # if it is one that skipped itself, every time
        self.machines: dict[str, Tally] = {}

    def add(self, attempt: Attempt, position: int, is_new_process: bool) -> None:
        host = attempt.context.host
        tally = self.machines.get(host.daemon)
        if tally is None:
            tally = self.machines[host.daemon] = Tally(host)
        tally.attempts += 1
        for name, value in attempt.metrics.items():  # a wrong answer's metrics say how wrong
            if isinstance(value, (int, float, str)):
                tally.metrics[name].append(value)
        is_skipped = attempt.status == "skipped" and (self.skip_reason or self.attempts == 1)
        self.skip_reason = attempt.failure.message if is_skipped and attempt.failure else None
        if attempt.status == "failed":
            tally.failures[attempt.failure.code if attempt.failure else "failed"] += 1
            return
        timing = attempt.timing
        self.left_thread_working |= timing.left_thread_working
        self.takes_turns |= self.is_paired and timing.first_call_ns is not None
        if timing.peak_rss_bytes is not None:
            tally.peak_rss.append(timing.peak_rss_bytes)
        self.unit = timing.unit or self.unit
        if time_of(attempt):
            tally.calls.add(attempt, is_new_process, primary_time(attempt) == "implementation_time")
        if (time_ns := time_of(attempt) or timing.value) is not None:
            tally.samples.append(
                Sample(
                    time_ns,
                    stall_of(attempt, time_ns),
                    timed_calls(timing),
                    position,
                    host.daemon,
                    f"{host.daemon} {attempt.measurement_index}"
                    if self.is_paired
                    else attempt.context.worker_reuse.process,
                    attempt.seed,
                    attempt.implementation_repetition,
                    attempt.measurement_index,
                    timing.memory_bytes,
                    load_beside(attempt),
                )
            )

    def rename(self, name: str) -> None:
        self.first = replace(self.first, implementation=name)

    def stand_in(self, name: str) -> "Series":
        """Make an empty series like this one, for a counterpart that has no attempts."""
        return Series(replace(self.first, implementation=name))

    @property
    def name(self) -> str:
        return self.first.implementation

    @property
    def label(self) -> str:
        return label(self.name, self.first.parameters.implementation)

    @property
    def key(self) -> tuple[str, str]:
        return self.name, _canonical(self.first.parameters.implementation)

    @property
    def samples(self) -> list[Sample]:
        return [sample for tally in self.machines.values() for sample in tally.samples]

    @property
    def attempts(self) -> int:
        return sum(tally.attempts for tally in self.machines.values())

    @property
    def failures(self) -> Counter[str]:
        return sum((tally.failures for tally in self.machines.values()), Counter())

    @property
    def is_broken(self) -> bool:
        """Say whether most of its attempts failed."""
        return 2 * self.failures.total() > self.attempts


class Group(NamedTuple):
    """The series that share an experiment, a dataset configuration and a problem configuration."""

    key: tuple[str, ...]
    series: list[Series]

    @property
    def title(self) -> str:
        first = self.series[0].first
        return group_title(first.experiment, first.dataset, first.problem, first.parameters)


def group_title(experiment: str, dataset: str, problem: str, parameters: Parameters) -> str:
    problem, dataset = label(problem, parameters.problem), label(dataset, parameters.dataset)
    return f"{experiment}: {problem} on {dataset}"


def collect(attempts: Iterable[Attempt], order: Sequence[str] = ()) -> list[Group]:
    """Group in one pass. `order` lists candidates as planned; any others follow as they appear."""
    found: dict[tuple[str, str], Series] = {}
    processes: set[str | None] = set()
    for position, attempt in enumerate(attempts):
        series = found.get((attempt.experiment, attempt.candidate))
        if series is None:
            series = found[attempt.experiment, attempt.candidate] = Series(attempt)
        process = attempt.context.worker_reuse.process
        series.add(attempt, position, process not in processes)
        processes.add(process)

    experiments: defaultdict[str, dict[str, Series]] = defaultdict(dict)
    for (experiment, candidate), series in found.items():
        experiments[experiment][candidate] = series
    places: defaultdict[str, list[int]] = defaultdict(list)
    for place, candidate in enumerate(order):
        places[candidate].append(place)

    # Two experiments may plan the same candidate, so each takes the earliest place left.
    ranks = {
        series: places[name].pop(0) if places[name] else len(order)
        for members in experiments.values()
        for name, series in members.items()
    }
    groups: dict[tuple[str, ...], Group] = {}
    for series in sorted(ranks, key=ranks.__getitem__):
        key = _group_key(series.first)
        groups.setdefault(key, Group(key, [])).series.append(series)
    return list(groups.values())


def _group_key(attempt: Attempt) -> tuple[str, ...]:
    parameters = _canonical([attempt.parameters.dataset, attempt.parameters.problem])
    return attempt.experiment, attempt.dataset, attempt.problem, parameters


def _canonical(parameters: Any) -> str:
    return json.dumps(parameters, sort_keys=True)
