"""Attempts as CSV: one row each, with one column per parameter and metric."""

import csv
import json
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TextIO

from metewand_daemon.analysis.disturbance import stall_of
from metewand_daemon.analysis.first_calls import first_call_of
from metewand_daemon.analysis.series import time_of
from metewand_daemon.protocol.records import Attempt

# Column name → its place in the record. Parameters and metrics go between the two tables.
_LEADING = {
    "experiment": "experiment",
    "case": "case",
    "dataset": "dataset",
    "problem": "problem",
    "implementation": "implementation",
    "implementation_repetition": "implementation_repetition",
    "measurement_index": "measurement_index",
    "seed": "seed",
    "status": "status",
    "completion": "completion",
    "timed_wall_time_ns": "timing.timed_wall_time_ns",
    "implementation_time_ns": "timing.implementation_time_ns",
    "cpu_time_ns": "timing.cpu_time_ns",
    "peak_rss_bytes": "timing.peak_rss_bytes",
    "loops": "timing.loops",
}
_TRAILING = {
    "failure_code": "failure.code",
    "failure_message": "failure.message",
    "host": "context.host.name",
    "daemon": "context.host.daemon",
    "process": "context.worker_reuse.process",
    "batch_index": "context.concurrency.batch_index",
    "lane_index": "context.concurrency.lane_index",
    "started_at": "context.started_at",
    "finished_at": "context.finished_at",
    "retry_index": "retry_index",
    "candidate": "candidate",
    "slot": "slot",
    "id": "id",
}
_ADDED = ("memory_bytes", "value", "unit")  # of the timing, after the columns of earlier versions
_OPEN_ENDED = ("parameters.dataset", "parameters.problem", "parameters.implementation", "metrics")


def write_csv(attempts: Callable[[], Iterable[Attempt]], out: TextIO) -> None:
    """Write to a stream opened with `newline=""`.

    `attempts` is called twice, first to find the columns, and must give the same records each
    time. None of them is kept in memory.
    """
    mappings_of = attrgetter(*_OPEN_ENDED)
    found: list[set[str]] = [set() for _ in _OPEN_ENDED]
    for attempt in attempts():
        for seen, mapping in zip(found, mappings_of(attempt), strict=True):
            seen.update(mapping)
    columns = [sorted(seen) for seen in found]

    # The prefixes keep users' names from colliding, and from starting a formula.
    prefixed = [
        f"{prefix}.{name}"
        for prefix, names in zip(_OPEN_ENDED, columns, strict=True)
        for name in names
    ]
    writer = csv.writer(out)
    writer.writerow([*_LEADING, *prefixed, *_TRAILING, "first_call_ns", "stall_ns", *_ADDED])
    leading = attrgetter(*_LEADING.values())
    trailing = [path.split(".") for path in _TRAILING.values()]
    for attempt in attempts():
        row = list(leading(attempt))
        for names, mapping in zip(columns, mappings_of(attempt), strict=True):
            row.extend(map(mapping.get, names))
        row.extend(_follow(attempt, path) for path in trailing)
        time_ns = time_of(attempt)
        row += first_call_of(attempt), time_ns and stall_of(attempt, time_ns)
        row += (getattr(attempt.timing, name) for name in _ADDED)
        writer.writerow(map(_cell, row))


def _follow(record: Any, path: list[str]) -> Any:
    for name in path:
        if record is None:
            break
        record = getattr(record, name)
    return record


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run this as a formula; an apostrophe marks it as text.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    if isinstance(value, (list, tuple, dict)):
        return json.dumps(value, ensure_ascii=False)
    return value
