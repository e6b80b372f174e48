"""Short names for a run's candidates, which leave out whatever never varies within the run."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from metewand_daemon.analysis.summary import Subject, Summary
from metewand_daemon.analysis.units import label
from metewand_daemon.planning.short_form import NO_DATASET
from metewand_daemon.protocol.records import Parameters


class Names:
    def __init__(self, subjects: Iterable[Subject]) -> None:
        everyone = list(subjects)
        values: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for one in everyone:
            for scope in Parameters.__struct_fields__:
                for key, value in getattr(one.parameters, scope).items():
                    values[scope, key].add(json.dumps(value, sort_keys=True))
        self._constant = {key for key, seen in values.items() if len(seen) == 1}
        # One that only some choices of a name have still tells them apart.
        for scope in Parameters.__struct_fields__:
            keys: defaultdict[str, list[set[str]]] = defaultdict(list)
            for one in everyone:
                keys[getattr(one, scope)].append(set(getattr(one.parameters, scope)))
            for each in keys.values():
                self._constant -= {(scope, it) for it in set.union(*each) - set.intersection(*each)}
        self._varying = {
            scope
            for scope in ("dataset", "problem")
            if len({self._part(one, scope) for one in everyone}) > 1
        }
        self._experiments: defaultdict[str, set[str]] = defaultdict(set)
        for one in everyone:
            self._experiments[self._work(one)].add(one.experiment)

    def label(self, one: Subject) -> str:
        """Name a candidate among its rivals."""
        return self._part(one, "implementation")

    def title(self, one: Subject) -> str:
        """Name what a candidate shares with its rivals."""
        if one.dataset == NO_DATASET:
            return one.experiment
        return f"{one.experiment}: {self._part(one, 'problem')} on {self._part(one, 'dataset')}"

    def benchmark(self, one: Subject) -> str:
        """Name a candidate among all the others of the run."""
        work = self._work(one)
        return f"{one.experiment}: {work}" if len(self._experiments[work]) > 1 else work

    def trim(self, one: Summary) -> Summary:
        """Give a summary without the constant parameters, for a chart that labels it itself."""
        scopes = (self._varying_parameters(one, it) for it in Parameters.__struct_fields__)
        return replace(one, parameters=Parameters(*scopes))

    def _work(self, one: Subject) -> str:
        parts = (("problem", "for"), ("dataset", "on"))
        rest = [f"{word} {self._part(one, it)}" for it, word in parts if it in self._varying]
        return " ".join([self.label(one), *rest])

    def _part(self, one: Subject, scope: str) -> str:
        return label(getattr(one, scope), self._varying_parameters(one, scope))

    def _varying_parameters(self, one: Subject, scope: str) -> dict[str, Any]:
        given = getattr(one.parameters, scope).items()
        return {key: value for key, value in given if (scope, key) not in self._constant}
