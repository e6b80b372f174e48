"""What each implementation configuration measured, with no claim about which is faster."""

import statistics
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from metewand_daemon.analysis.series import Sample, Series, group_title, primary_time
from metewand_daemon.analysis.units import label
from metewand_daemon.protocol.records import Parameters


class Subject(Struct, frozen=True, kw_only=True):
    """The candidate that a row of results describes."""

    experiment: str
    dataset: str
    problem: str
    implementation: str
    parameters: Parameters
    candidate: str
    unit: str | None = None  # of the figures named `_ns`, if a suite's benchmark gives no time

    @property
    def title(self) -> str:
        """Return the heading that this row shares with those it is compared with."""
        return group_title(self.experiment, self.dataset, self.problem, self.parameters)

    @property
    def label(self) -> str:
        return label(self.implementation, self.parameters.implementation)


class Summary(Subject, frozen=True, kw_only=True):
    """One candidate on one machine: raw times from different machines are never pooled."""

    host: str
    daemon: str
    attempts: int
    failures: dict[str, int]  # by code
    primary_time: str
    median_ns: float | None  # times are those of accepted attempts, per call
    mean_ns: float | None
    stall_ns: float | None  # the part of the mean for which the machine held the code up
    first_call_ns: float | None  # the median, and None unless it differs widely from later calls
    later_call_ns: float | None
    quartiles_ns: tuple[float, float] | None
    range_ns: tuple[float, float] | None
    spread: float | None  # half the interquartile range, as a share of the median
    peak_rss_bytes: int | None  # the median
    metrics: dict[str, Any]  # the median of a number; the commonest of a flag or a text
    cost_ns: float | None = None  # in paired order: the mean, less the stalls that are taken out
    interval: tuple[float, float] | None = None  # of that cost
    memory_bytes: int | None = None  # the median of the peak that a call adds


def subject_of(series: Series) -> dict[str, Any]:
    names = (name for name in Subject.__struct_fields__ if name != "unit")
    return {"unit": series.unit} | {name: getattr(series.first, name) for name in names}


def typical_metrics(series: Series) -> dict[str, Any]:
    values: dict[str, list[Any]] = {}
    for tally in series.machines.values():
        for name, seen in tally.metrics.items():
            values.setdefault(name, []).extend(seen)
    return {name: _typical(seen) for name, seen in values.items()}


def summary_of(series: Series, daemon: str) -> Summary:
    tally = series.machines[daemon]
    times = sorted(sample.time_ns for sample in tally.samples)
    quartiles = spread = None
    if len(times) > 1:
        low, middle, high = statistics.quantiles(times, method="inclusive")
        quartiles, spread = (low, high), (high - low) / 2 / abs(middle) if middle else None
    first_call, later_call = tally.calls.wide_apart() or (None, None)
    stalls = [one.stall_ns for one in tally.samples if one.stall_ns is not None]
    return Summary(
        **subject_of(series),
        host=tally.host,
        daemon=daemon,
        attempts=tally.attempts,
        failures=dict(tally.failures),
        primary_time=primary_time(series.first),
        median_ns=statistics.median(times) if times else None,
        mean_ns=statistics.fmean(times) if times else None,
        stall_ns=statistics.fmean(stalls) if stalls else None,
        first_call_ns=first_call,
        later_call_ns=later_call,
        quartiles_ns=quartiles,
        range_ns=(times[0], times[-1]) if times else None,
        spread=spread,
        peak_rss_bytes=statistics.median_high(tally.peak_rss) if tally.peak_rss else None,
        memory_bytes=median_memory(tally.samples),
        metrics={name: _typical(values) for name, values in tally.metrics.items()},
    )


def median_memory(samples: Iterable[Sample]) -> int | None:
    known = [one.memory_bytes for one in samples if one.memory_bytes is not None]
    return statistics.median_high(known) if known else None


def _typical(values: list[Any]) -> Any:
    if any(isinstance(value, (bool, str)) for value in values):
        return statistics.mode(values)
    low, high = statistics.median_low(values), statistics.median_high(values)
    return low if low == high else low / 2 + high / 2  # an integer stays one where it can
