"""What the report shows beyond the comparison, gathered while the attempts stream past."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from metewand_daemon.analysis.series import group_title, time_of
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.analysis.units import format_count, format_size, format_time, label
from metewand_daemon.protocol.records import Attempt, Host
from metewand_worker.outcomes import Failure

Key = tuple[str, str, str]  # experiment, candidate, daemon


class Point(NamedTuple):
    position: int
    time_ns: float | None
    failed: bool
    metrics: dict[str, Any]
    lane: int
    started_at: float | None
    finished_at: float | None


class Incident(NamedTuple):
    """A distinct failure, which is shown once however many attempts had it."""

    implementation: str
    title: str
    failure: Failure


class Digest:
    def __init__(self) -> None:
        self.incidents: Counter[Incident] = Counter()
        self._points: defaultdict[Key, list[Point]] = defaultdict(list)
        self._firsts: dict[Key, Attempt] = {}

    def watch(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        for position, attempt in enumerate(attempts):
            self._add(position, attempt)
            yield attempt

    def _add(self, position: int, attempt: Attempt) -> None:
        context = attempt.context
        key = attempt.experiment, attempt.candidate, context.host.daemon
        self._firsts.setdefault(key, attempt)
        self._points[key].append(
            Point(
                position,
                time_of(attempt),
                attempt.status == "failed",
                attempt.metrics,
                context.concurrency.lane_index if context.concurrency else 0,
                context.started_at,
                context.finished_at,
            )
        )
        if attempt.failure:
            name = label(attempt.implementation, attempt.parameters.implementation)
            self.incidents[Incident(name, _title(attempt), attempt.failure)] += 1

    def points(self, summary: Summary) -> list[Point]:
        return self._points[summary.experiment, summary.candidate, summary.daemon]

    def times(self, summary: Summary) -> list[float]:
        """List the accepted attempts' times."""
        return [one.time_ns for one in self.points(summary) if one.time_ns and not one.failed]

    @property
    def is_paired(self) -> bool:
        return any(it.context.scheduling.run_order == "paired" for it in self._firsts.values())

    def period(self) -> str | None:
        points = [point for points in self._points.values() for point in points]
        start = min((point.started_at for point in points if point.started_at), default=None)
        end = max((point.finished_at for point in points if point.finished_at), default=None)
        if start is None or end is None:
            return None
        moment = datetime.fromtimestamp(start, UTC)
        return f"{moment:%Y-%m-%d %H:%M:%S} UTC, for {format_time((end - start) * 1e9)}"

    def provenance(self) -> dict[str, list[tuple[str, str]]]:
        """Return each heading's distinct facts, each after the subjects that it is true of."""
        facts: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)
        for attempt in self._firsts.values():
            for heading, subject, fact in _facts(attempt):
                if fact:
                    facts[heading].setdefault(fact, set()).add(subject)
        return {
            heading: sorted((_some_of(subjects), fact) for fact, subjects in rows.items())
            for heading, rows in facts.items()
        }


def _some_of(subjects: set[str]) -> str:
    names = sorted(subjects)
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"


def _title(attempt: Attempt) -> str:
    return group_title(attempt.experiment, attempt.dataset, attempt.problem, attempt.parameters)


def _facts(attempt: Attempt) -> Iterator[tuple[str, str, str | None]]:
    context = attempt.context
    yield "Machines", context.host.name, _describe(context.host)
    policy = {
        name.replace("_", "-"): str(value).lower() if isinstance(value, bool) else value
        for name, value in context.execution_policy.items()
        if name != "id" and value is not None
    }
    yield "Execution policy", attempt.experiment, _settings(policy)
    yield "Scheduling seed", attempt.experiment, str(context.scheduling.seed.value)
    yield "Controls", attempt.experiment, _settings(context.controls)
    if environment := context.environment:
        details = {"python": environment.python, "packages": environment.packages}
        yield "Environments", environment.name, _settings(details | environment.variables)
    yield "Sources", attempt.implementation, context.sources
    dataset = label(attempt.dataset, attempt.parameters.dataset)
    yield "Data", dataset, context.dataset_artifact
    if (loops := attempt.timing.loops) > 1 and context.scheduling.run_order != "paired":
        name = label(attempt.implementation, attempt.parameters.implementation)
        yield "Loops", f"{name} on {dataset}", f"{loops:,} calls in each attempt"


def _describe(host: Host) -> str:
    return (
        f"{host.cpu}, {format_count(host.cpu_count, 'CPU')}, {format_size(host.memory_bytes)}, "
        f"kernel {host.kernel}, Python {host.python}, metewand {host.metewand}, "
        f"daemon {host.daemon}"
    )


def _settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in settings.items())
