"""Plans the run that profiles some candidates of a stored run, on that run's code and data."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Protocol

import msgspec
from msgspec.structs import replace

from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.identities import canonical
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.parts import instances_of, spec_for_part
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.protocol.jobs import RunSetup, RunSpec
from metewand_daemon.protocol.records import Parameters
from metewand_worker.measuring.profiling.profile import SAMPLED_SECONDS, SAMPLES_PER_SECOND

_SHARE_ERROR = 0.05  # the standard error to aim for, at a function that takes half of the time
_MOST_ATTEMPTS = 10  # of a candidate
_MOST_IN_ALL = 120  # unless there are more candidates
_MOST_SEEDS = 4


class Described(Protocol):
    """A candidate, an attempt or a comparison."""

    @property
    def dataset(self) -> str: ...
    @property
    def problem(self) -> str: ...
    @property
    def implementation(self) -> str: ...
    @property
    def parameters(self) -> Parameters: ...


def key_of(experiment: str, it: Described) -> Hashable:
    """Identifies a candidate in both runs. Its id won't do, since that covers the policy."""
    parameters = canonical(msgspec.to_builtins(it.parameters))
    return experiment, it.dataset, it.problem, it.implementation, parameters


def attempts_needed(ratio: float, call_seconds: float) -> int:
    """Says how often to profile each side. A smaller difference needs more samples."""
    samples = (1 + ratio**2) / (2 * _SHARE_ERROR * (ratio - 1)) ** 2
    seconds = min(samples / SAMPLES_PER_SECOND, _MOST_ATTEMPTS * SAMPLED_SECONDS)
    return math.ceil(seconds / max(SAMPLED_SECONDS, call_seconds))


def spec_for_profiles(spec: RunSpec, setup: RunSetup, wanted: Mapping[Hashable, int]) -> RunSpec:
    """Makes a run of about so many attempts for each key, in paired order."""
    manifest = decode_manifest(spec.manifest)
    policies = {
        name: replace(it, run_order="paired", max_concurrency=1)
        for name, it in manifest.execution_policies.items()
        if it.timing_scope != "cold_end_to_end"
    }
    manifest = replace(manifest, execution_policies=manifest.execution_policies | policies)
    plan, instances = make_plan(manifest, spec.experiments), instances_of(setup)
    scale = min(1, _MOST_IN_ALL / sum(wanted.values()))
    rounds, experiments = defaultdict[int, list[str]](list), {}
    for lineup in lineups_of(plan, spec.gate.revision if spec.gate else None):
        experiment = lineup.experiment
        seeds = min(experiment.implementation_repetitions, _MOST_SEEDS)
        for candidate in lineup.candidates if lineup.repetition < seeds else ():
            count = wanted.get(key_of(experiment.name, candidate), 0)
            for index in range(math.ceil(count * scale / seeds)):
                rounds[index] += (it.id for it in lineup.slots(instances, index, {candidate.id}))
                experiments[experiment.name] = experiment
    spec = replace(spec, manifest=encode_manifest(manifest))
    return spec_for_part(spec, setup, [*experiments.values()], [], rounds)
