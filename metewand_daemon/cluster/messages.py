"""The messages between the coordinator and a machine's agent, which Dask passes as bytes."""

from typing import Literal

from msgspec import Struct

from metewand_daemon.protocol.jobs import Output, RunSpec

Cause = Literal["set_up", "lost", "busy"]
Chunk = tuple[str, int, bytes, bool]  # of a blob: digest, offset, data, and whether it is the last


class Assignment(Struct, frozen=True):
    version: str
    name: str  # under which the scheduler counts how often it was begun
    label: str
    spec: RunSpec  # with a `part`
    queue_timeout: float  # seconds in a machine's queue, after which an idle machine should have it
    added: dict[bytes, bytes] = {}  # the values of the spec's `needs_variables`


class AgentReply(Struct, frozen=True, tag=True):
    worker: str  # the Dask worker's address


class MissingBlobs(AgentReply, frozen=True):
    """Lists the blobs that the machine's daemon needs before it can begin."""

    digests: list[str]


class MeasuredUnit(AgentReply, frozen=True):
    records: list[bytes]
    outputs: list[Output]


class Declined(AgentReply, frozen=True):
    """Says why the machine did not measure the unit. It is left out for a while."""

    reason: str
    cause: Cause


AnyReply = MissingBlobs | MeasuredUnit | Declined
