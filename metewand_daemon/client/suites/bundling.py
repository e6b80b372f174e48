"""Turns suites into an ordinary run: a manifest, and the code behind each of its benchmarks."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from metewand_daemon.analysis.design import MIN_BLOCKS
from metewand_daemon.client import sides
from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.suites.discovery import Found, own_paths, suites_at
from metewand_daemon.client.suites.listing import SelectedSuite, select
from metewand_daemon.errors import UsageError
from metewand_daemon.planning.choices import apply_request
from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.manifest import Manifest
from metewand_daemon.planning.short_form import NO_DATASET, NO_PROBLEM
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Code, RunSpec
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.sources import FunctionRef, Sources

DEFAULT_TIMEOUT = 120.0


def read_suites(request: RunRequest) -> Manifest:
    """Returns the manifest that stands for a request's suites."""
    suites = suites_at(request.suites, request.directory)
    with sides.subject_side(request, own_paths(suites, request.directory)) as side:
        return _manifest_of(select(suites, request, side), request)


def bundle_suites(request: RunRequest, connect: Callable[[], Connection]) -> Bundle:
    count = request.repetitions
    if request.against is not None and isinstance(count, int) and count < MIN_BLOCKS:
        raise UsageError(
            f"--repetitions {count} could give no verdict, which needs {MIN_BLOCKS} rounds. "
            "Leave it out to measure until sure."
        )
    suites = suites_at(request.suites, request.directory)
    connection = connect()

    def describe(side: sides.Side) -> RunSpec:
        selections = select(suites, request, side)
        suites[:] = _narrowed(suites, selections)  # for the other side, which is listed next
        manifest, nothing = _manifest_of(selections, request), Sources("", {})
        return RunSpec(
            manifest=encode_manifest(manifest),
            experiments=request.experiments,
            implementations={
                name: Code(
                    function=FunctionRef(suite.adapter, "serve"),
                    sources=nothing,
                    base=side.root,
                    benchmark=(index, benchmark.name),
                )
                for index, (suite, benchmarks) in enumerate(selections)
                for name, benchmark in benchmarks.items()
                if name in manifest.implementations
            },
            suites=[it.suite for it in selections],
            variables=allowed_variables(connection.address.is_remote),
            needs_surroundings=not request.cluster,
        )

    return sides.bundle_suite(request, connection, own_paths(suites, request.directory), describe)


def _narrowed(suites: Sequence[Found], selections: Sequence[SelectedSuite]) -> list[Found]:
    """Leaves out asv's files of which nothing is selected, since many build data at import."""
    others = [it for it in suites if it.suite.kind != "asv"]
    return others + [Found(it.suite, []) for it in selections if it.suite.kind == "asv"]


def _manifest_of(selections: Sequence[SelectedSuite], request: RunRequest) -> Manifest:
    """Makes each benchmark an experiment of its own, but for those of one group."""
    members, timeouts = defaultdict(list), defaultdict(list)
    functions = {}
    for suite, benchmarks in selections:
        for name, it in benchmarks.items():
            group = name if request.against or not it.group else it.group
            members[group].append(name)
            timeouts[group].append(DEFAULT_TIMEOUT if it.timeout is None else it.timeout)
            functions[name] = {"function": f"{suite.adapter}:serve"}
    limits = {group: f"{max(it):f} s" if min(it) > 0 else None for group, it in timeouts.items()}
    document = {
        "version": 1,
        "name": " ".join(os.path.relpath(it, request.directory) for it in request.suites),
        "datasets": {NO_DATASET: {}},
        "problems": {NO_PROBLEM: {}},
        "implementations": functions,
        "execution-policies": {
            limit or "no timeout": {"run-order": "paired", "timeout": limit, "network": True}
            for limit in limits.values()
        },
        # These bound loading the suite and asv's `setup_cache`, and a session's last teardown.
        "worker-timeouts": {"prepare": "30 min", "shutdown": "1 min"},
        "experiments": [
            {
                "name": group,
                "problem": NO_PROBLEM,
                "datasets": [NO_DATASET],
                "implementations": names,
                "execution-policy": limits[group] or "no timeout",
                "measurement-repetitions": "auto",
            }
            for group, names in members.items()
        ],
    }
    manifest = apply_request(decode_manifest(json.dumps(document).encode()), request)
    wanted = {name for it in manifest.experiments for name in it.implementations}
    kept = {name: it for name, it in manifest.implementations.items() if name in wanted}
    return replace(manifest, implementations=kept)
