"""Which series is compared with which baseline. Verdicts and the stopping rule both ask here."""

from collections.abc import Container, Iterator, Sequence

from metewand_daemon.analysis.evidence import grouped
from metewand_daemon.analysis.results import Skip
from metewand_daemon.analysis.series import Group, Series
from metewand_daemon.planning.twins import original_name, twin_names


def pairings(
    group: Group, against: str | None, baseline: str | None = None
) -> Iterator[tuple[Series, Series]]:
    """Yield each subject with its baseline: the one named, its twin, or else the group's first.

    A first that is broken is passed over, if that lets others be compared.
    """
    if baseline is None and against is not None:
        yield from _twins(group, against)
    else:
        working = [series for series in group.series if not series.is_broken]
        chosen = (named(group, baseline) or (working if len(working) > 1 else group.series))[0]
        yield from ((series, chosen) for series in group.series if series is not chosen)


def named(group: Group, name: str | None) -> list[Series]:
    return [series for series in group.series if name in (series.name, series.label)]


def set_apart(
    groups: Sequence[Group], against: str | None, added: Container[str]
) -> tuple[list[Group], list[Series], list[Skip]]:
    """Return the groups to compare, the new series that the revision can't run, and the skips.

    A skipped side takes its twin with it, unless that has failed, which a gate must not overlook.
    """
    left, new, skipped = [], [], []
    for group in groups:
        apart = set()
        for sides in grouped(group.series, lambda it: _family(it, against)).values():
            skips = [Skip(it.name, it.skip_reason) for it in sides if it.skip_reason]
            rest = [it for it in sides if not it.skip_reason]
            is_new = skips and rest and rest[-1].name in added
            if skips and not any(it.failures for it in rest):
                apart |= {*rest}
                new += rest if is_new else []
            skipped += [] if is_new else skips[-1:]
        if kept := [it for it in group.series if not (it.skip_reason or it in apart)]:
            left.append(Group(group.key, kept))
    return left, new, skipped


def _family(series: Series, revision: str | None) -> object:
    """Give what a series has in common with its twins."""
    name, parameters = series.key
    return name if revision is None else original_name(name, revision), parameters


def _twins(group: Group, revision: str) -> Iterator[tuple[Series, Series]]:
    """Pair each series with its twins from the revision.

    A side that has not run stands in as an empty series, so that no gate overlooks it.
    """
    for sides in grouped(group.series, lambda it: _family(it, revision)).values():
        present, name = {it.name: it for it in sides}, original_name(sides[0].name, revision)
        subject = present.get(name) or sides[0].stand_in(name)
        twin, kept = twin_names(name, revision)
        yield subject, present.get(twin) or subject.stand_in(twin)
        if kept in present:
            yield subject, present[kept]
