"""The daemon's part in a run that is measured on other machines.

A coordinator process (`metewand_daemon.cluster`) ships the run's blocks and rounds out, and
delivers their attempts back.
"""

import os
import sys
from contextlib import AsyncExitStack

import msgspec

from metewand_daemon.dispatch.job_model import Ending
from metewand_daemon.errors import DaemonUnavailable, SetupError, UsageError
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.environment import PASSED_ON_PREFIX
from metewand_daemon.protocol.jobs import Cluster, Delivery
from metewand_daemon.protocol.records import Attempt
from metewand_daemon.store.runs import AttemptRow
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_worker.outcomes import Failure


async def coordinate(
    job: int,
    cluster: Cluster,
    added: dict[str, str],
    spawner: Spawner,
    clean_up: AsyncExitStack,
    outputs: list[KeptOutput],
) -> Ending | None:
    """Runs the coordinator. Gives None once every attempt has been delivered."""
    command = [sys.executable, "-P", "-m", "metewand_daemon.cluster", str(job)]
    own = {"DASK_CONFIG": path} if (path := os.environ.get("DASK_CONFIG")) else {}
    own |= {PASSED_ON_PREFIX + name: value for name, value in added.items()}
    process = spawner.spawn(command, own | cluster.variables, "/")
    capture = process.capture
    assert capture
    clean_up.callback(capture.keep_in, outputs, "the cluster's coordinator")
    clean_up.push_async_callback(process.stop)
    await process.gone()
    if process.status == 0:
        return None
    if process.status in (SetupError.exit_status, DaemonUnavailable.exit_status):
        reason = f"\n{capture.text()}".rpartition("\nerror: ")[2].strip()
        return Ending("interrupted", Failure("setup_failure", reason[-4000:]))
    message = f"The run's coordinator {process.how_it_ended}."
    return Ending("interrupted", Failure("interrupted", message))


def read_delivery(encoded: bytes) -> tuple[list[AttemptRow], list[KeptOutput], int | None]:
    try:
        delivery = msgspec.msgpack.decode(encoded, type=Delivery)
        rows = [_row_of(*it) for it in zip(delivery.positions, delivery.records, strict=True)]
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"This is not a delivery of attempts: {error}") from None
    outputs = [
        KeptOutput(it.source, it.slot, len(it.data), it.data, b"") for it in delivery.outputs
    ]
    return rows, outputs, delivery.more


def _row_of(position: int, record: bytes) -> AttemptRow:
    attempt = msgspec.json.decode(record, type=Attempt)
    lane = attempt.context.concurrency.lane_index if attempt.context.concurrency else 0
    code = attempt.failure.code if attempt.failure else None
    names = attempt.slot, attempt.experiment, attempt.implementation
    return AttemptRow(position, lane, *names, code, record)
