"""Which implementation is faster, by how much, and how sure that is."""

from collections.abc import Iterable, Iterator, Sequence

from metewand_daemon.analysis import verdicts
from metewand_daemon.analysis.disturbance import NoiseMeter
from metewand_daemon.analysis.reasons import MANIFEST_REMEDIES, Remedies
from metewand_daemon.analysis.results import Comparison, Verdicts
from metewand_daemon.analysis.series import Group, Series, collect
from metewand_daemon.analysis.summary import summarize_groups
from metewand_daemon.analysis.units import format_count, format_percent, format_ratio
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.records import Attempt


def compare(
    attempts: Iterable[Attempt],
    baseline: str | None = None,
    order: Sequence[str] = (),
    *,
    against: str | None = None,
    remedies: Remedies = MANIFEST_REMEDIES,
) -> Verdicts:
    """Compare each implementation configuration of one run with its baseline.

    `attempts` come in schedule order. `order` lists the candidates' ids as planned; it decides the
    order of the rows, and so the default baseline, which is the first. `baseline` is a name or a
    label such as `merge(cutoff=8)`. Without it, `against=REV` gives each `NAME` the baseline
    `NAME@REV` with the same parameters.
    """
    meter = NoiseMeter()
    groups = collect(meter.watch(attempts), order)
    notes: list[str] = []
    if baseline is None and against is not None:
        pairings = [pair for group in groups for pair in _twins(group, against)]
    else:
        pairings, notes = _baselines(groups, baseline)
    comparisons = verdicts.judge([verdicts.within_run(*pairing) for pairing in pairings], remedies)
    disturbances = meter.disturbances()
    notes += [f"The run was disturbed: {clause}." for clause in disturbances]
    return Verdicts(
        comparisons=comparisons,
        summaries=summarize_groups(groups),
        notes=[*notes, *_notes(groups, comparisons, remedies)],
        interleaved=all(
            group.series[0].first.context.scheduling.run_order != "sequential" for group in groups
        ),
        disturbed=bool(disturbances),
    )


def _baselines(
    groups: Sequence[Group], wanted: str | None
) -> tuple[list[tuple[Series, Series]], list[str]]:
    pairings, lacking = [], 0
    for group in groups:
        named = [series for series in group.series if wanted in (series.name, series.label)]
        lacking += not named
        baseline = (named or group.series)[0]
        pairings += [(series, baseline) for series in group.series if series is not baseline]
    if wanted is None or not lacking:
        return pairings, []
    if lacking == len(groups):
        known = dict.fromkeys(series.label for group in groups for series in group.series)
        raise UsageError(
            f'This job measured no implementation "{wanted}". Choose the baseline from: '
            + ", ".join(known)
        )
    return pairings, [f"Where {wanted} was not measured, the baseline is the first implementation."]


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


def compare_runs(
    a: Iterable[Attempt],
    b: Iterable[Attempt],
    order: Sequence[str] = (),
    *,
    names: tuple[str, str] = ("A", "B"),
    remedies: Remedies = MANIFEST_REMEDIES,
) -> Verdicts:
    """Compare each configuration in run `b` with itself in run `a`, whose name becomes `NAME@A`.

    `order` is that of `b`'s plan, and `names` are the jobs' ids.
    """
    meters = NoiseMeter(), NoiseMeter()
    earlier = {group.key: group for group in collect(meters[0].watch(a))}
    later = collect(meters[1].watch(b), order)
    disturbances = [
        f"Job {name} was disturbed: {clause}."
        for name, meter in zip(names, meters, strict=True)
        for clause in meter.disturbances()
    ]
    groups, matches = [], []
    for group in later:
        if group.key not in earlier:
            continue
        _refuse_unlike(earlier[group.key], group, names)
        before = {series.key: series for series in earlier[group.key].series}
        shown = []
        for series in group.series:
            if baseline := before.get(series.key):
                baseline.rename(f"{baseline.name}@{names[0]}")
                matches.append(verdicts.across_runs(series, baseline, bool(disturbances)))
                shown += [baseline, series]
        groups.append(Group(group.key, shown))
    if not matches:
        raise UsageError(
            f"Jobs {names[0]} and {names[1]} have nothing to compare: no implementation ran in "
            "both with the same experiment, data, problem and parameters."
        )

    notes = [
        "The runs were not interleaved, so a change in the machine looks like a change in the "
        f"code. Each interval is {format_percent(verdicts.BETWEEN_RUNS_ALLOWANCE)} wider on both "
        f"sides for that, which may not be enough: {remedies['not_interleaved']}.",
        *disturbances,
    ]
    measured = sum(len(group.series) for group in (*earlier.values(), *later))
    if unmatched := measured - 2 * len(matches):
        notes.append(f"Left out: {format_count(unmatched, 'configuration')} that only one job ran.")
    comparisons = verdicts.judge(matches, remedies)
    return Verdicts(
        comparisons=comparisons,
        summaries=summarize_groups(groups),
        notes=[*notes, *_notes(groups, comparisons, remedies)],
        interleaved=False,
        disturbed=bool(disturbances),
    )


def _refuse_unlike(a: Group, b: Group, names: tuple[str, str]) -> None:
    jobs = f"Jobs {names[0]} and {names[1]}"
    hosts_a, hosts_b = _hosts(a), _hosts(b)
    if hosts_a != hosts_b:
        raise UsageError(
            f"{jobs} ran on different hosts, so their times can't be compared: "
            f"{', '.join(sorted(hosts_a))} against {', '.join(sorted(hosts_b))}. "
            "Run both on the same, or use run --against."
        )
    artifacts = {series.first.context.dataset_artifact for series in (*a.series, *b.series)}
    if len(artifacts - {None}) > 1:
        raise UsageError(
            f'{jobs} ran on different data in "{b.title}", so their times can\'t be compared. '
            "Keep the dataset's code, files and seed the same, or use run --against."
        )


def _hosts(group: Group) -> set[str]:
    return {
        f"{tally.host} ({tally.cpu}, daemon {daemon})"
        for series in group.series
        for daemon, tally in series.machines.items()
    }


def _notes(
    groups: Sequence[Group], comparisons: Sequence[Comparison], remedies: Remedies
) -> Iterator[str]:
    everyone = [series for group in groups for series in group.series]
    if failed := sum(series.failures.total() for series in everyone):
        attempts = format_count(sum(series.attempts for series in everyone), "attempt")
        yield f"{failed:,} of {attempts} failed. Their times are left out; their metrics are not."
    for one in comparisons:
        if one.machines_disagree:
            ratios = ", ".join(f"{format_ratio(own.ratio)} on {own.host}" for own in one.machines)
            yield f"The machines disagree about {one.label} in {one.title}: {ratios}."
    tested = [one for one in comparisons if one.interval]
    if len(tested) > 1:
        yield f"The {len(tested)} intervals are widened so that they hold together at 95%."
    single = dict.fromkeys(one.experiment for one in comparisons if one.seeds == 1)
    if single and (remedy := remedies.get("one_seed")):
        experiments = ", ".join(single)
        yield f"One seed was used in {experiments}. If the time depends on the seed, {remedy}."
