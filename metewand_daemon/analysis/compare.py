"""Which implementation is faster, by how much, and how sure that is."""

from collections.abc import Container, Iterable, Iterator, Sequence

from msgspec.structs import replace

from metewand_daemon.analysis import verdicts
from metewand_daemon.analysis.blocks import first_few
from metewand_daemon.analysis.disturbance import NoiseMeter
from metewand_daemon.analysis.evidence import weigh_alone
from metewand_daemon.analysis.goals import Goals
from metewand_daemon.analysis.naming import Names
from metewand_daemon.analysis.pairing import named, pairings, set_apart
from metewand_daemon.analysis.reasons import MANIFEST_REMEDIES, Remedies
from metewand_daemon.analysis.results import Comparison, Verdicts
from metewand_daemon.analysis.series import Group, collect
from metewand_daemon.analysis.summary import Summary, summary_of
from metewand_daemon.analysis.units import format_count, format_percent, format_ratio, format_time
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.records import Attempt

_NOTABLE_WARMING = 10  # how much more a winner gained after its first call than its rival did


def compare(
    attempts: Iterable[Attempt],
    baseline: str | None = None,
    order: Sequence[str] = (),
    *,
    against: str | None = None,
    added: Container[str] = (),
    goals: Goals | None = None,
    remedies: Remedies = MANIFEST_REMEDIES,
) -> Verdicts:
    """Compare each implementation configuration of one run with its baseline.

    `attempts` come in schedule order. `order` lists the candidates' ids as planned; it decides the
    order of the rows, and so the default baseline, which is the first. `baseline` is a name or a
    label such as `merge(cutoff=8)`. Without it, `against=REV` gives each `NAME` the baseline
    `NAME@REV` with the same parameters, and `added` are those that REV lacks. `goals` are those of
    the experiments that ran until sure.
    """
    meter = NoiseMeter()
    groups, new, skipped = set_apart(collect(meter.watch(attempts), order), against, added)
    goals, notes = goals or {}, _check_baseline(groups, baseline)
    matches = [
        verdicts.within_run(subject, its_baseline, goals.get(subject.first.experiment))
        for group in groups
        for subject, its_baseline in pairings(group, against, baseline)
    ]
    comparisons = verdicts.judge(matches, remedies)
    disturbances = meter.disturbances()
    if not (comparisons and all(one.settled for one in comparisons)):  # or it only cost time
        notes += [f"The run was disturbed: {clause}." for clause in disturbances]
    return Verdicts(
        comparisons=comparisons,
        summaries=_summaries([*groups, Group((), new)], goals),
        notes=[*notes, *_notes(groups, comparisons, remedies)],
        interleaved=all(
            group.series[0].first.context.scheduling.run_order != "sequential" for group in groups
        ),
        disturbed=bool(disturbances),
        skipped=skipped,
        new=list(dict.fromkeys(series.name for series in new)),
    )


def _check_baseline(groups: Sequence[Group], wanted: str | None) -> list[str]:
    """Refuse a baseline that no group has, and give a note if only some have it."""
    if wanted is None or all(named(group, wanted) for group in groups):
        return []
    if not any(named(group, wanted) for group in groups):
        known = dict.fromkeys(series.label for group in groups for series in group.series)
        raise UsageError(
            f'This job measured no implementation "{wanted}". Choose the baseline from: '
            + ", ".join(known)
        )
    return [f"Where {wanted} was not measured, the baseline is the first implementation."]


def _summaries(groups: Sequence[Group], goals: Goals) -> list[Summary]:
    """Summarize each series, in paired order with an estimate of its own time."""
    summaries = []
    for group in groups:
        for series in group.series:
            for daemon, tally in sorted(series.machines.items()):
                summary = summary_of(series, daemon)
                if series.is_paired and tally.samples:
                    own = weigh_alone(tally.samples)
                    interval = verdicts.own_interval(own, goals.get(summary.experiment))
                    summary = replace(summary, cost_ns=own.costs[0], interval=interval)
                summaries.append(summary)
    return summaries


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
        summaries=_summaries(groups, {}),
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
    names = Names(comparisons)
    for one in comparisons:
        if one.machines_disagree:
            ratios = ", ".join(f"{format_ratio(own.ratio)} on {own.host}" for own in one.machines)
            yield f"The machines disagree about {names.benchmark(one)}: {ratios}."
    yield from first_few([note for one in comparisons for note in _on_first_calls(one, names)])
    fixed = [one for one in comparisons if one.settled is None]
    if len(tested := [one for one in fixed if one.interval]) > 1:
        yield f"The {len(tested)} intervals are widened so that they hold together at 95%."
    if rough := [it for it in comparisons if it.settled is False and it.verdict != "inconclusive"]:
        yield f"Less precise than asked: {format_count(len(rough), 'ratio')}."
    single = dict.fromkeys(one.experiment for one in fixed if one.seeds == 1)
    if single and (remedy := remedies.get("one_seed")):
        experiments = ", ".join(first_few([*single]))
        yield f"One seed was used in {experiments}. If the time depends on the seed, {remedy}."


def _on_first_calls(one: Comparison, names: Names) -> Iterator[str]:
    """Say so if a verdict is owed to what the winner's first call left for its later ones."""
    subject = names.benchmark(one), one.first_call_ns, one.later_call_ns
    rival = f"The baseline of {subject[0]}"
    baseline = rival, one.baseline_first_call_ns, one.baseline_later_call_ns
    sides = {"faster": (subject, baseline), "slower": (baseline, subject)}
    if one.verdict not in sides or not one.ratio:
        return
    (name, first, later), (_, rival_first, rival_later) = sides[one.verdict]
    rival_gain = rival_first / rival_later if rival_first and rival_later else 1
    lead = max(one.ratio, 1 / one.ratio)
    if first and later and min(first / later / rival_gain, lead) > _NOTABLE_WARMING:
        yield (
            f"{name} took {format_time(first)} for its first call. The verdict is "
            "about the later calls, which may only read a cached result."
        )
