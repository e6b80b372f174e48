"""Bundles the runs that have no manifest file: those of `time` and `doctor --calibrate`."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.planning import builtin
from metewand_daemon.planning.encoding import encode_manifest
from metewand_daemon.planning.manifest import Manifest
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Code, CommandLine, RunSpec
from metewand_worker.loading.sources import File, FunctionRef, Sources

Words = Sequence[str]


def bundle_commands(
    commands: Mapping[str, Words],
    prepare: Words | None,
    stdin: bytes | Path,
    runs: int,
    warmup_runs: int,
    connection: Connection,
) -> Bundle:
    """Bundles commands, by name, that are to run as they would in this process's shell."""
    manifest = builtin.commands_manifest(commands, prepare, bool(stdin), runs, warmup_runs)
    bundle = bundle_in_place(manifest, connection)
    files = {}
    if stdin:
        with stdin.open("rb") if isinstance(stdin, Path) else io.BytesIO(stdin) as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        bundle.contents[digest] = stdin
        files[builtin.DATASET] = {builtin.STDIN_FILE: File(digest)}
    lines = {
        name: CommandLine(
            words=[*map(os.fsencode, words)],
            prepare=[*map(os.fsencode, prepare or ())],
            stdin=builtin.STDIN_FILE if stdin else None,
        )
        for name, words in commands.items()
    }
    spec = replace(
        bundle.spec,
        dataset_files=files,
        command_lines=lines,
        needs_surroundings=True,
        command_directory=None if connection.address.is_remote else os.getcwd(),
    )
    return Bundle(spec, bundle.contents)


def bundle_in_place(manifest: Manifest, connection: Connection) -> Bundle:
    """Bundles a manifest of our own, which names no file that would need a snapshot."""

    def code(function: str | None) -> Code:
        module, _, name = (function or "").partition(":")
        reference = FunctionRef(module, name) if function else None
        return Code(function=reference, sources=Sources("", {}))

    spec = RunSpec(
        manifest=encode_manifest(manifest),
        generators={name: code(entry.function) for name, entry in manifest.datasets.items()},
        implementations={name: code(it.function) for name, it in manifest.implementations.items()},
        variables=allowed_variables(connection.address.is_remote),
    )
    return Bundle(spec, {})
