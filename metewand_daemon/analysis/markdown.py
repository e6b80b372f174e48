"""A comparison as GitHub-flavoured Markdown, for a pull request."""

import re
from collections.abc import Iterator

from metewand_daemon.analysis import units
from metewand_daemon.analysis.results import Outcome, Row, Table, Verdicts

_HEADLINES: dict[Outcome, str] = {
    "pass": "Passed",
    "fail": "Failed",
    "cannot_tell": "Undecided",
    "attempts_failed": "Failed",
}
_FIGURES = {"Median", "Ratio", "95% interval"}
_ALWAYS_SHOWN = {"Implementation", "Median"}


def render_markdown(result: Verdicts) -> str:
    parts = []
    if decision := result.gate:
        parts.append(f"**{_HEADLINES[decision.outcome]}.** {_text(decision.message)}")
        parts.append(_bullets(decision.details))
    for table in result.tables():
        parts += [f"#### {_text(table.title)}", "\n".join(_lines(table))]
        parts.append(_bullets(table.doubts()))
    if not result.summaries:
        parts.append("No attempts were recorded.")
    parts += [f"> {_text(note)}" for note in result.notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def _lines(table: Table) -> Iterator[str]:
    times = table.further_times()
    rows = [
        _cells(row, {heading: cells[index] for heading, cells in times.items()})
        for index, row in enumerate(table.rows)
    ]
    columns = [name for name in rows[0] if name in _ALWAYS_SHOWN or any(row[name] for row in rows)]
    alignments = ["--:" if name in {*_FIGURES, *times} else ":--" for name in columns]
    for cells in (columns, alignments, *([row[name] for name in columns] for row in rows)):
        yield f"| {' | '.join(cells)} |"


def _cells(row: Row, times: dict[str, str]) -> dict[str, str]:
    summary, comparison = row.summary, row.comparison
    verdict = "baseline" if row.is_baseline else ""
    if comparison:
        decided = comparison.verdict != "inconclusive"
        verdict = f"**{comparison.verdict}**" if decided else comparison.verdict
    return {
        "Implementation": _text(row.label),
        "Median": units.format_time(summary.median_ns if summary else None),
        **times,
        "Ratio": units.format_ratio(comparison.ratio) if comparison else "",
        "95% interval": units.format_interval(comparison.interval) if comparison else "",
        "Verdict": verdict,
        "Metrics": _text(units.format_metrics(summary.metrics)) if summary else "",
        "Failed": _text(units.format_failures(summary.failures)) if summary else "",
    }


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    """Keep names from becoming markup, HTML, mathematics, a list or the end of a cell."""
    escaped = re.sub(
        r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
    )
    return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", escaped)
