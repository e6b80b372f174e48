"""Bundles the runs that have no manifest file, such as those of `time`."""

import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.errors import UsageError
from metewand_daemon.planning import builtin
from metewand_daemon.planning.choices import apply_request
from metewand_daemon.planning.encoding import encode_manifest
from metewand_daemon.planning.manifest import Manifest
from metewand_daemon.planning.short_form import NO_DATASET
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Code, CommandLine, RunSpec
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.sources import File, FunctionRef, Sources

Words = Sequence[str]


class TimedCommand(NamedTuple):
    name: str
    words: Words
    prepare: Words
    setup: Words
    cleanup: Words


def bundle_commands(
    commands: Sequence[TimedCommand],
    request: RunRequest,
    connection: Connection,
    *,
    stdin: bytes | Path,
    runs: int | None,
    warmup_runs: int,
    ignores_status: bool,
    discards_stdout: bool,
) -> Bundle:
    """Bundles commands that are to run as they would in this process's shell."""
    named = dict(zip(builtin.distinct_names(it.name for it in commands), commands, strict=True))
    sets: defaultdict[object, dict[str, tuple[Words, Words]]] = defaultdict(dict)
    for name, it in named.items():
        sets[tuple(it.setup), tuple(it.cleanup)][name] = it.words, it.prepare
    if len(sets) > 1 and (request.precision or request.budget):
        raise UsageError(
            "Commands whose --setup or --cleanup differ can't take turns until sure. Give --runs "
            "in place of --precision and --budget, or move what differs to --prepare."
        )
    manifest = builtin.commands_manifest([*sets.values()], bool(stdin), runs, warmup_runs)
    lines = {
        name: CommandLine(
            words=[*map(os.fsencode, it.words)],
            prepare=[*map(os.fsencode, it.prepare)],
            setup=[*map(os.fsencode, it.setup)],
            cleanup=[*map(os.fsencode, it.cleanup)],
            stdin=builtin.STDIN_FILE if stdin else None,
            ignores_status=ignores_status,
            discards_stdout=discards_stdout,
        )
        for name, it in named.items()
    }
    files = {builtin.STDIN_FILE: stdin} if stdin else {}
    bundle = callers_bundle(manifest, request, connection, files)
    return replace(bundle, spec=replace(bundle.spec, command_lines=lines))


def callers_bundle(
    manifest: Manifest,
    request: RunRequest,
    connection: Connection,
    files: Mapping[str, bytes | Path] = {},
) -> Bundle:
    """Bundles a manifest of our own, whose work runs in the caller's directory and environment.

    It has no snapshot yet. `files` are those of its one dataset.
    """
    manifest = apply_request(manifest, request)
    digests = {}
    for name, content in files.items():
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()

    def code(function: str | None) -> Code:
        module, _, name = (function or "").partition(":")
        reference = FunctionRef(module, name) if function else None
        return Code(function=reference, sources=Sources("", {}))

    spec = RunSpec(
        manifest=encode_manifest(manifest),
        implementations={name: code(it.function) for name, it in manifest.implementations.items()},
        dataset_files={NO_DATASET: {name: File(digest) for name, digest in digests.items()}},
        variables=allowed_variables(connection.address.is_remote),
        budget=request.budget,
        needs_surroundings=True,
        command_directory=None if connection.address.is_remote else request.directory,
    )
    return Bundle(spec, {digests[name]: content for name, content in files.items()})
