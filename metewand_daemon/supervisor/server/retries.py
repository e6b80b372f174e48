"""Makes a new submission of a job that has ended, for `retry`."""

import asyncio
import os

import msgspec
from msgspec.structs import replace

from metewand_daemon.errors import StorageError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import (
    ExecSpec,
    JobInfo,
    JobSpec,
    RunSpec,
    Runtime,
    SearchSpec,
    Submission,
    blobs_of,
)
from metewand_daemon.store.blobs import Blobs, Pins


async def resubmission(
    info: JobInfo, spec: JobSpec, request: requests.Retry, blobs: Blobs, pins: Pins
) -> requests.Submit:
    """Keeps the job's code, input, directory and `sys.argv`, and gives it the new environment."""
    lacks_input = isinstance(spec, ExecSpec) and spec.input_has_begun and not spec.input
    if lacks_input and info.exit_status is None:  # one that exited had no use for it
        raise UsageError(f"Job {info.job} never got all of its input. Submit it again with that.")
    if await asyncio.to_thread(blobs.missing, blobs_of(spec), pins):
        raise StorageError(f"Job {info.job} has lost its files. Submit it again.")
    surroundings = request.surroundings
    if isinstance(spec, RunSpec):
        spec, directory = replace(spec, variables=request.variables), spec.command_directory
    elif isinstance(spec, SearchSpec):
        directory = spec.directory
    elif isinstance(spec, ExecSpec):
        spec, directory = replace(spec, awaits_input=False, input_has_begun=False), spec.directory
    else:
        encoded = await asyncio.to_thread(blobs.path(spec.runtime).read_bytes)
        runtime = msgspec.msgpack.decode(encoded, type=Runtime)
        directory = runtime.directory
        surroundings = replace(
            surroundings,
            program=f"{surroundings.program} {spec.runtime}",  # another than the caller's own
            arguments=runtime.arguments or surroundings.arguments,
        )
    if directory and b"PWD" in surroundings.variables:
        variables = surroundings.variables | {b"PWD": os.fsencode(directory)}
        surroundings = replace(surroundings, variables=variables)
    needed = {*spec.needs_variables, *map(os.fsdecode, surroundings.added)}
    submission = Submission(
        spec=replace(spec, needs_variables=sorted(needed)),
        priority=info.priority,
        label=info.label,
        directory=request.directory,
    )
    return requests.Submit(jobs=[submission], after=request.after, surroundings=surroundings)
