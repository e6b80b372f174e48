"""Which series is compared with which baseline. Verdicts and the stopping rule both ask here."""

from collections.abc import Iterator

from metewand_daemon.analysis.series import Group, Series


def pairings(
    group: Group, against: str | None, baseline: str | None = None
) -> Iterator[tuple[Series, Series]]:
    """Yield each subject with its baseline: the one named, its twin, or else the group's first."""
    if baseline is None and against is not None:
        yield from _twins(group, against)
    else:
        chosen = (named(group, baseline) or group.series)[0]
        yield from ((series, chosen) for series in group.series if series is not chosen)


def named(group: Group, name: str | None) -> list[Series]:
    return [series for series in group.series if name in (series.name, series.label)]


def _twins(group: Group, revision: str) -> Iterator[tuple[Series, Series]]:
    """Pair each series with its twin from the revision.

    A side that has not run stands in as an empty series, so that no gate overlooks it.
    """
    suffix = f"@{revision}"
    present = {series.key: series for series in group.series}
    for (name, parameters), series in present.items():
        if not name.endswith(suffix):
            twin = name + suffix
            yield series, present.get((twin, parameters)) or series.stand_in(twin)
        elif (name.removesuffix(suffix), parameters) not in present:
            yield series.stand_in(name.removesuffix(suffix)), series
