"""Works out which parameter values an experiment selects, and how many candidates that makes."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from metewand_daemon.planning.manifest import Case, Experiment, Manifest, Override, Parameter

# The values to try for each parameter, sorted by name. A parameter with no value has no axis.
Axes = dict[str, list[Any]]


class Selection(Struct, frozen=True):
    """What one case, or an experiment without cases, selects. Its candidates are the product."""

    case: str | None
    datasets: dict[str, Axes]
    problem: Axes
    implementations: dict[str, Axes]

    def count(self) -> int:
        datasets = sum(map(_count, self.datasets.values()))
        return datasets * _count(self.problem) * sum(map(_count, self.implementations.values()))


def axes_of(declared: dict[str, Parameter], *overrides: dict[str, Override]) -> Axes:
    """Gives the values to try: those of the last override, or else the declared ones."""
    axes = {}
    for layer in (declared, *overrides):
        for name, choice in layer.items():
            if "grid" in choice:
                axes[name] = choice["grid"]
            elif "value" in choice:
                axes[name] = [choice["value"]]
            elif "default" in choice:
                axes[name] = [choice["default"]]
    return dict(sorted(axes.items()))


def selections(manifest: Manifest, experiment: Experiment) -> Iterator[Selection]:
    for case in experiment.cases or [Case(name="")]:
        datasets = {
            name: axes_of(
                manifest.datasets[name].parameters,
                experiment.dataset_parameters.get(name, {}),
                case.dataset_parameters.get(name, {}),
            )
            for name in experiment.datasets
        }
        problem = axes_of(
            manifest.problems[experiment.problem].parameters,
            experiment.problem_parameters,
            case.problem_parameters,
        )
        implementations = {
            name: axes_of(
                manifest.implementations[name].parameters,
                experiment.implementation_parameters.get(name, {}),
                case.implementation_parameters.get(name, {}),
            )
            for name in experiment.implementations
        }
        yield Selection(case.name or None, datasets, problem, implementations)


def combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    """Yields every choice of one value per parameter. The last name varies fastest."""
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def measured_slots(manifest: Manifest, experiment: Experiment) -> int:
    """Counts an experiment's slots. With `auto`, only those of its first round are known."""
    candidates = sum(selection.count() for selection in selections(manifest, experiment))
    rounds = experiment.measurement_repetitions
    return candidates * experiment.implementation_repetitions * (1 if rounds == "auto" else rounds)


def _count(axes: Axes) -> int:
    return math.prod(map(len, axes.values()))
