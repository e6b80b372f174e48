"""What the coordinator and a machine's agent say to each other, as bytes that Dask carries."""

from typing import Literal

from msgspec import Struct

from metewand_daemon.protocol.jobs import Output, RunSpec

Cause = Literal["set_up", "lost", "busy"]
Piece = tuple[str, int, bytes, bool]  # of a blob: digest, offset, data, and whether it is the last


class Assignment(Struct, frozen=True):
    version: str
    name: str  # under which the scheduler counts how often it was begun
    label: str
    spec: RunSpec  # with a `part`
    patience: float  # seconds in a machine's queue, after which an idle machine should have it


class Answer(Struct, frozen=True, tag=True):
    worker: str  # the Dask worker's address


class Lacking(Answer, frozen=True):
    """Nothing was begun: the machine's daemon needs these blobs first."""

    digests: list[str]


class Measured(Answer, frozen=True):
    records: list[bytes]
    outputs: list[Output]


class Unfit(Answer, frozen=True):
    """The machine can't do this as it is. Trying again there won't help for now."""

    reason: str
    cause: Cause


AnyAnswer = Lacking | Measured | Unfit
