"""Identifies definitions (a manifest's entries) and configurations (those with their values)."""

from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from metewand_daemon.planning.expansion import Axes, axes_of, combinations
from metewand_daemon.planning.identities import dataset_seed, identity, seed_record
from metewand_daemon.planning.manifest import Entry, Manifest, Parameter, ReferenceCase
from metewand_daemon.protocol.records import Seed


class Configuration(Struct, frozen=True):
    id: str
    name: str
    definition: str
    parameters: dict[str, Any]


class DatasetConfiguration(Configuration, frozen=True):
    seed: Seed


def definition_record(name: str, entry: Entry) -> dict[str, Any]:
    """Gives the entry without its grids and defaults, which select runs and define nothing.

    Keys at their default are left out, so a key that is new to the format renames nothing.
    """
    record = {"name": name, **_set_keys(entry)}
    if "parameters" in record:
        record["parameters"] = {
            parameter: {
                key: value for key, value in field.items() if key not in ("grid", "default")
            }
            for parameter, field in record["parameters"].items()
        }
    return record


class Configurations:
    """Expands a manifest's entries, and hashes each definition once."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._definitions: dict[tuple[str, str], str] = {}

    def of_dataset(self, name: str, axes: Axes, experiment_seed: int) -> list[DatasetConfiguration]:
        definition = self._definition("dataset", name, self._manifest.datasets[name])
        configurations = []
        for parameters in combinations(axes):
            seed = dataset_seed(definition, parameters, experiment_seed)
            record = {"definition": definition, "parameters": parameters, "seed": seed_record(seed)}
            key = identity("dataset-configuration", record)
            configurations.append(DatasetConfiguration(key, name, definition, parameters, seed))
        return configurations

    def of_problem(self, name: str, axes: Axes) -> list[Configuration]:
        return self._expand("problem", name, self._manifest.problems[name], axes)

    def of_implementation(self, name: str, axes: Axes) -> list[Configuration]:
        entry = self._manifest.implementations[name]
        environment = self._definition(
            "environment", entry.environment, self._manifest.environments[entry.environment]
        )
        return self._expand("implementation", name, entry, axes, environment=environment)

    def _expand(
        self, kind: str, name: str, entry: Entry, axes: Axes, **rest: str
    ) -> list[Configuration]:
        definition = self._definition(kind, name, entry)
        configurations = []
        for parameters in combinations(axes):
            record = {"definition": definition, "parameters": parameters, **rest}
            key = identity(f"{kind}-configuration", record)
            configurations.append(Configuration(key, name, definition, parameters))
        return configurations

    def _definition(self, kind: str, name: str, entry: Entry) -> str:
        if (kind, name) not in self._definitions:
            record = definition_record(name, entry)
            self._definitions[kind, name] = identity(f"{kind}-definition", record)
        return self._definitions[kind, name]


def default_parameters(declared: dict[str, Parameter]) -> dict[str, Any]:
    """Gives each parameter's default or first grid value, which a reference case gets."""
    return next(combinations(axes_of(declared)))


def reference_dataset(manifest: Manifest, case: ReferenceCase) -> DatasetConfiguration | None:
    """Gives the dataset that a case names, or None if `case.dataset` is the data itself."""
    if not isinstance(case.dataset, str) or case.dataset not in manifest.datasets:
        return None
    parameters = default_parameters(manifest.datasets[case.dataset].parameters)
    axes = {name: [value] for name, value in parameters.items()}
    return Configurations(manifest).of_dataset(case.dataset, axes, experiment_seed=0)[0]


def _set_keys(entry: Entry) -> dict[str, Any]:
    defaults = _defaults(type(entry))
    return {
        key: _plain(value)
        for key, value in msgspec.structs.asdict(entry).items()
        if key not in defaults or value != defaults[key]
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Entry):
        return _set_keys(value)
    return [_plain(item) for item in value] if isinstance(value, list) else value


@cache
def _defaults(kind: type[Entry]) -> dict[str, Any]:
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in msgspec.structs.fields(kind)
        if not field.required
    }
