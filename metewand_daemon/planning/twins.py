"""Makes the gate's manifest, where each implementation has a twin from another revision."""

from collections.abc import Container
from typing import TypeVar

from msgspec.structs import replace

from metewand_daemon.errors import UsageError
from metewand_daemon.planning.manifest import Manifest, Overrides

Layer = TypeVar("Layer", bound=Overrides)


def twin_name(name: str, revision: str) -> str:
    return f"{name}@{revision}"


def twin_names(name: str, revision: str) -> tuple[str, str]:
    """Gives the twin's name, and that of the one with today's file on the revision's code."""
    return twin_name(name, revision), twin_name(name, revision) + "+kept"


def original_name(name: str, revision: str) -> str:
    """Gives the implementation that this one is a twin of, or else its own name."""
    plain, kept = twin_names("", revision)
    return name.removesuffix(kept if name.endswith(kept) else plain)


def with_twins(manifest: Manifest, revision: str, kept: Container[str] = ()) -> Manifest:
    """Adds a twin before each implementation, and one for each locked environment.

    Those in `kept` get both of their twins.
    """

    def twins_of(name: str) -> tuple[str, ...]:
        return twin_names(name, revision)[: 1 + (name in kept)]

    implementations, environments = dict(manifest.implementations), dict(manifest.environments)
    for name, entry in manifest.implementations.items():
        environment = entry.environment
        if environments[environment].kind == "uv":
            environment = _unused(twin_name(environment, revision), manifest.environments)
            environments[environment] = environments[entry.environment]
        for twin in twins_of(name):
            unused = _unused(twin, manifest.implementations)
            implementations[unused] = replace(entry, environment=environment)

    def doubled(layer: Layer) -> Layer:
        overrides = layer.implementation_parameters
        twins = {twin: values for name, values in overrides.items() for twin in twins_of(name)}
        return replace(layer, implementation_parameters=overrides | twins)

    experiments = [
        replace(
            doubled(experiment),
            cases=list(map(doubled, experiment.cases)),
            implementations=[
                each for name in experiment.implementations for each in (*twins_of(name), name)
            ],
        )
        for experiment in manifest.experiments
    ]
    return replace(
        manifest,
        implementations=implementations,
        environments=environments,
        experiments=experiments,
    )


def _unused(name: str, taken: Container[str]) -> str:
    if name in taken:
        raise UsageError(f'The manifest already has "{name}", which --against needs. Rename it.')
    return name
