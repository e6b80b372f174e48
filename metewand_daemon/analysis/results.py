"""A run's verdicts: as data, which is the JSON of `run` and `compare`, and as people read them."""

import shutil
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from metewand_daemon.analysis.blocks import Block, Bullets, Paragraph, first_few
from metewand_daemon.analysis.columns import doubts_of, grid_of
from metewand_daemon.analysis.findings import Comparison as Comparison
from metewand_daemon.analysis.findings import Decision as Decision
from metewand_daemon.analysis.findings import MeasuredCommit, Outcome
from metewand_daemon.analysis.notebook import render_html
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.analysis.tables import Table, arrange
from metewand_daemon.analysis.units import format_threshold

_HEADLINES: dict[Outcome, tuple[str, str]] = {
    "pass": ("Passed.", "green"),
    "fail": ("Failed.", "red"),
    "cannot_tell": ("Undecided.", "yellow"),
    "attempts_failed": ("Failed.", "red"),
}
_COMMIT_DIGITS = 12


class Skip(Struct, frozen=True):
    benchmark: str
    reason: str


class Verdicts(Struct, frozen=True, kw_only=True):
    """All that comparing a run's attempts gives. It prints as its tables."""

    comparisons: list[Comparison]
    summaries: list[Summary]  # of every candidate, baselines included
    notes: list[str]
    interleaved: bool
    disturbed: bool
    gate: Decision | None = None  # if the run has a threshold, and was measured to its end
    commits: list[MeasuredCommit] = []  # of the sides that are from a repository
    new: list[str] = []  # the benchmarks that the revision can't run
    skipped: list[Skip] = []

    def as_dict(self) -> dict[str, Any]:
        """Return the fields of a command's result, which has `gate` only if there is one."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def tables(self) -> list[Table]:
        return arrange(self.summaries, self.comparisons, set(self.new))

    def body(self) -> list[Block]:
        """Give the tables, each with its doubts unless the gate tells them, and then the notes."""
        blocks: list[Block] = []
        for table in self.tables():
            blocks += [grid_of(table), Bullets([] if self.gate else doubts_of(table))]
        if not (self.summaries or self.skipped):
            blocks.append(Paragraph("No attempts were recorded."))
        return [*blocks, *map(Paragraph, self.remarks())]

    def remarks(self) -> list[str]:
        """Give the notes, after a sentence on what was left out of the comparisons."""
        skipped = [f"{one.benchmark} ({one.reason})" for one in self.skipped]
        listed = ("New, and so not compared", self.new), ("Skipped", skipped)
        lines = [f"{lead}: {', '.join(first_few(names))}." for lead, names in listed if names]
        return [*lines, *self.notes]

    def conclusion(self) -> list[Block]:
        """Give the gate's decision, and what it is about."""
        blocks: list[Block] = []
        if gate := self.gate:
            blocks += [Paragraph(gate.message, *_HEADLINES[gate.outcome])]
            blocks += [Bullets(first_few(gate.details))]
        return [*blocks, Paragraph(terms)] if (terms := self._terms()) else blocks

    def _terms(self) -> str:
        sides = " against ".join(map(_describe, reversed(self.commits)))
        limits = [
            f"{format_threshold(share)} {word}"
            for gate in filter(None, [self.gate])
            for share, word in ((gate.threshold, "slower"), (gate.memory_threshold, "bigger"))
            if share is not None
        ]
        sentences = [f"Measured {sides}."] * bool(sides)
        return " ".join(sentences + [f"The gate allows {' and '.join(limits)}."] * bool(limits))

    def __repr__(self) -> str:
        from metewand_daemon.analysis.text import render_lines

        blocks, width = [*self.body(), *self.conclusion()], shutil.get_terminal_size().columns
        return "\n".join(line.plain for line in render_lines(blocks, width))

    def _repr_html_(self) -> str:
        return render_html([*self.body(), *self.conclusion()])


def _describe(side: MeasuredCommit) -> str:
    lead = f"{side.name} at" if side.name and not side.commit.startswith(side.name) else "commit"
    return f"{lead} {side.commit[:_COMMIT_DIGITS]}" + " (dirty)" * side.dirty
