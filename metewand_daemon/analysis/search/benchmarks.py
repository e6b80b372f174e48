"""Names a run's benchmarks, and reads what a step found for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from metewand_daemon.analysis.results import Comparison
from metewand_daemon.analysis.search.steps import Reading
from metewand_daemon.analysis.units import label
from metewand_daemon.planning.plan import Candidate, ExperimentPlan, Plan
from metewand_daemon.planning.twins import original_name
from metewand_daemon.protocol.records import Attempt

_LONGEST_PROBLEM = 300
# How Python says that one piece of code lacks what another was written for.
_MISFIT = re.compile(r"\b(Import|ModuleNotFound|Attribute|Name|Type|Syntax|Indentation)Error\b")


class Target(NamedTuple):
    """One benchmark of a search: a candidate, which each step compares with its twin."""

    experiment: ExperimentPlan
    candidate: Candidate


def targets_of(plan: Plan) -> dict[str, Target]:
    """Names each candidate by its implementation, and by whatever tells it from its like."""
    alike = defaultdict[str, list[Target]](list)
    for experiment in plan.experiments:
        for it in experiment.candidates:
            alike[label(it.implementation, it.parameters.implementation)].append(
                Target(experiment, it)
            )
    named, uses = {}, Counter[str]()
    for stem, targets in alike.items():
        parts = [_parts_of(it) for it in targets]
        varying = [index for index, each in enumerate(zip(*parts, strict=True)) if len({*each}) > 1]
        for target, own in zip(targets, parts, strict=True):
            uses[name := " ".join([stem, *(own[index] for index in varying)])] += 1
            named[name if uses[name] == 1 else f"{name} #{uses[name]}"] = target
    return named


def _parts_of(target: Target) -> tuple[str, str, str]:
    it = target.candidate
    problem = label(it.problem, it.parameters.problem)
    dataset = label(it.dataset, it.parameters.dataset)
    return f"for {problem}", f"on {dataset}", f"in {target.experiment.name}"


def readings_of(
    targets: Mapping[str, Target],
    job: str,
    against: str,
    comparisons: Iterable[Comparison],
    attempts: Iterable[Attempt],
) -> Iterator[tuple[str, Reading]]:
    """Reads a step's run. A benchmark of which any attempt failed counts as not running there."""
    compared = {_key(it.experiment, it.implementation, it): it for it in comparisons}
    tried: dict[object, Attempt] = {}  # the last that failed, or else any
    passed = set[tuple[object, str]]()  # with the side
    for attempt in attempts:
        key = _key(attempt.experiment, original_name(attempt.implementation, against), attempt)
        if attempt.failure or key not in tried:
            tried[key] = attempt
        if not attempt.failure:
            passed.add((key, attempt.implementation))
    for name, (experiment, it) in targets.items():
        key = _key(experiment.name, it.implementation, it)
        one, failure = compared.get(key), tried[key].failure
        if failure or not (one and one.ratio):
            why = failure.message if failure else one.reason if one else "It was not compared."
            is_misfit = bool(failure and (failure.code == "skipped" or _MISFIT.search(why)))
            is_misfit &= (key, tried[key].implementation) not in passed
            yield name, replace(not_run(why, job), is_misfit=is_misfit)
        else:
            problem, data = (
                None if one.interval else one.reason,
                tried[key].context.dataset_artifact,
            )
            yield name, Reading(job, one.ratio, one.interval, problem, one.candidate, data)


def not_run(why: str, job: str | None = None) -> Reading:
    """Keeps the start of the reason. Of a build's log, that is from its first error on."""
    text = " ".join(re.sub(r"(?i)\n(?:.*\n)*?(?=.*error:)", " ", why, count=1).split())
    return Reading(job, problem=text[:_LONGEST_PROBLEM] + "…" * (len(text) > _LONGEST_PROBLEM))


def _key(experiment: str, implementation: str, it: Attempt | Candidate | Comparison) -> object:
    setting = msgspec.json.encode(it.parameters, order="sorted")
    return experiment, implementation, it.dataset, it.problem, setting
