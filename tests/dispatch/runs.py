"""Schedules for the lane and batch machines, planned from a real manifest."""

import functools

from metewand_daemon.dispatch.batches import Stage
from metewand_daemon.dispatch.lanes import Work
from tests.planning import manifests


@functools.cache
def stage(name="main", bound=1, reuse=False, warm_ups=0, order="sequential", repetitions=2):
    """`scan`, then two widths of `index`, each `repetitions` times."""
    policy = {
        "max-concurrency": bound,
        "worker-reuse": reuse,
        "warmup-runs": warm_ups,
        "run-order": order,
    }
    changes = {
        "execution-policies.quiet": policy,
        "main.dataset-parameters": {"words": {"count": 10}},
        "main.measurement-repetitions": repetitions,
        "main.seed": sum(name.encode()),
    }
    return Stage(manifests.experiment(changes), manifests.slots(changes))


def describe(experiment, slot, has_evaluator=True):
    key = slot.specification.candidate.implementation_definition, experiment.policy_id
    return Work(experiment, slot, key, has_evaluator)
