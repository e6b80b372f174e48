"""Bundles the runs that have no manifest file: those of `time` and `doctor --calibrate`."""

import os

from metewand_daemon.client.connection import Connection
from metewand_daemon.client.runs import Bundle
from metewand_daemon.planning.manifest import Manifest, encode_manifest
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Code, RunSpec
from metewand_worker.loading.sources import FunctionRef, Sources


def bundle_in_place(manifest: Manifest, connection: Connection) -> Bundle:
    """For a manifest of our own, whose commands run in the working directory, as they are there."""
    is_remote, nothing = connection.address.is_remote, Sources("", {})

    def code(function: str | None) -> Code:
        module, _, name = (function or "").partition(":")
        return Code(function=FunctionRef(module, name) if function else None, sources=nothing)

    spec = RunSpec(
        manifest=encode_manifest(manifest),
        generators={name: code(entry.function) for name, entry in manifest.datasets.items()},
        implementations={name: code(it.function) for name, it in manifest.implementations.items()},
        variables=allowed_variables(is_remote),
        command_directory=None if is_remote else os.getcwd(),
    )
    return Bundle(spec, {})
