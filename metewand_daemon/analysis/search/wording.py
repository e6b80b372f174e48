"""What a search found, in the words that the terminal, the Markdown and the report share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from metewand_daemon.analysis.blocks import Block, Column, Grid, Paragraph, figures, first_few
from metewand_daemon.analysis.search.findings import Bisection, Culprit, History, Searched, Timeline
from metewand_daemon.analysis.search.graph import CommitNode
from metewand_daemon.analysis.units import format_count, format_interval, format_ratio

_STYLES = {"faster": "green", "slower": "red"}


def short(commit: str) -> str:
    return commit[:10]


def tag_or_short(commits: Mapping[str, CommitNode], commit: str) -> str:
    return next(iter(commits[commit].tags), short(commit))


def blocks_of(findings: Bisection | History) -> list[Block]:
    """Gives a table for each commit that changed something, and then the remarks."""
    grids = [Grid(title, _columns(changes)) for title, changes in by_commit(findings).items()]
    return [*grids, *map(Paragraph, remarks(findings))]


def _columns(changes: Sequence[Culprit]) -> list[Column]:
    return [
        Column("Benchmark", [it.benchmark for it in changes], shares_prefixes=True),
        figures("Ratio", [format_ratio(it.ratio) for it in changes]),
        figures("95% interval", [format_interval(it.interval) for it in changes]),
        Column("Verdict", [*map(direction, changes)], styles=_STYLES),
    ]


def by_commit(findings: Bisection | History) -> dict[str, list[Culprit]]:
    """Groups the changes under a heading that names their commit, or the range that holds it."""
    groups: dict[str, list[Culprit]] = {}
    for one in findings.culprits if isinstance(findings, Bisection) else findings.steps:
        groups.setdefault(heading(one), []).append(one)
    return groups


def heading(culprit: Culprit) -> str:
    if culprit.commit:
        return f"{short(culprit.commit)} {culprit.subject}"
    first, last = short(culprit.candidates[0]), short(culprit.candidates[-1])
    where = f" in {culprit.range}" if culprit.range else f", from {first} to {last}"
    return f"One of {format_count(len(culprit.candidates), 'commit')}{where}"


def direction(culprit: Culprit) -> str:
    return "slower" if culprit.ratio > 1 else "faster"


def remarks(findings: Bisection | History) -> list[str]:
    """Says what the list of changes doesn't."""
    threshold = f"{100 * findings.threshold:g}%"
    if isinstance(findings, Bisection):
        return [*_of_bisection(findings, threshold), *findings.notes]
    return [*_of_history(findings, threshold), *findings.notes]


def _of_bisection(findings: Bisection, threshold: str) -> Iterator[str]:
    each = findings.benchmarks
    if any(one.commit is None for one in findings.culprits):
        yield "Commits at which the benchmark doesn't run keep a range from being narrowed."
    yield from _merged(
        (it.benchmark, text) for it in each for text in _of_one(it, findings, threshold)
    )
    if same := [one for one in each if one.outcome == "same"]:
        names = _listed([it.benchmark for it in same]) + f": {_figures(same[0])}" * (len(same) == 1)
        yield f"The ends don't differ by {threshold} for {names}."
    if unfinished := [one.benchmark for one in each if one.outcome == "unfinished"]:
        yield f"The search has not ended for {_listed(unfinished)}."


def _of_one(one: Searched, findings: Bisection, threshold: str) -> Iterator[str]:
    if one.outcome == "broken":
        yield f"runs at neither end. {one.problem}"
    if (one.good, one.bad) != (findings.good, findings.bad):
        part = f"{short(one.good)}..{short(one.bad)}"
        yield f"doesn't run at one end, so only {part} was searched. {one.problem}"
    if one.outcome == "creep":
        yield f"a slow creep to {_figures(one)}. No one commit changed it by {threshold}."
    elif one.creep:
        yield f"{_figures(one)} in all, of which {format_ratio(one.creep)} is a slow creep."
    elif one.ratio and one.outcome in ("unfinished", "inconclusive"):
        yield f"{_figures(one)} between the ends."
    yield from (f"a change of {threshold} is not ruled out in {doubt}." for doubt in one.doubts)


def _of_history(findings: History, threshold: str) -> Iterator[str]:
    yield from _merged((it.benchmark, text) for it in findings.series for text in _of_series(it))
    if any(one.against and len(one.points) < len(findings.revisions) for one in findings.series):
        yield "Some revisions have not been measured."
    if not findings.steps and any(one.against for one in findings.series):
        yield f"No step of {threshold} or more was found."


def _of_series(one: Timeline) -> Iterator[str]:
    if one.against is None and len(one.points) > 1:
        yield f"runs at neither end. {one.problem}"
    elif gaps := sum(point.interval is None for point in one.points):
        yield f"no result at {format_count(gaps, 'revision')}. {one.problem}"


def _merged(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """Says each thing once, after the names of the benchmarks that it is true of."""
    names: dict[str, list[str]] = {}
    for name, text in remarks:
        names.setdefault(text, []).append(name)
    return first_few([f"{_listed(some)}: {text}" for text, some in names.items()])


def _figures(one: Searched) -> str:
    return f"{format_ratio(one.ratio)} ({format_interval(one.interval)})"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} others"
