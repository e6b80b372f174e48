"""The table of a run that is still measuring, whose intervals narrow as rounds are added."""

import math
import time

import msgspec
from msgspec.structs import replace

from metewand_daemon.analysis.columns import grid_of
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.analysis.runs import judge_run
from metewand_daemon.analysis.text import render_lines
from metewand_daemon.client import Job
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.protocol.records import Attempt

_SHARE_OF_TIME = 0.02  # the most that judging may add to the run, which waits for it
_LONGEST_SECONDS = 10  # well within the silence after which the daemon gives up on a client

_decode = msgspec.json.Decoder(Attempt).decode


class LiveVerdicts:
    """Judges a run's attempts so far, as often as that costs the run next to nothing."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._spec = job.details().spec
        self._attempts: dict[str, Attempt] = {}
        self._due = 0.0

    def lines(self, info: JobInfo, width: int, height: int) -> list[str] | None:
        """Returns the table to show, or None if it is too soon for another."""
        if (began := time.monotonic()) < self._due:
            return None
        records = map(_decode, self._job.records(position=len(self._attempts)))
        self._attempts |= {attempt.slot: attempt for attempt in records}
        lines = live_lines(judge_run(info, self._spec, self._attempts.values()), width, height)
        took = time.monotonic() - began
        self._due = began + took / _SHARE_OF_TIME if took < _LONGEST_SECONDS else math.inf
        return lines


def live_lines(verdicts: Verdicts, width: int, height: int) -> list[str]:
    """Lays out the tables in so many lines. If they need more, what is settled makes room."""
    tables, total = verdicts.tables(), len(verdicts.comparisons)
    if sum(len(table.rows) + 3 for table in tables) > height:
        tables = [
            replace(table, rows=rows[:height])
            for table in tables
            if (
                rows := [
                    it
                    for it in table.rows
                    if (it.comparison.settled is False if it.comparison else not total)
                ]
            )
        ]
    grids = [grid_of(table) for table in tables[:height]]
    # No verdict is final yet.
    grids = [
        it._replace(columns=[one for one in it.columns if one.header != "Verdict"]) for it in grids
    ]
    lines = [line.plain for line in render_lines(grids, width)][: height - 1]
    settled = sum(one.settled is not False for one in verdicts.comparisons)
    return lines + [f"{settled:,} of {total:,} settled"] * (total > 1)
