"""What the coordinator and a machine's agent say to each other, as bytes that Dask carries."""

from msgspec import Struct

from metewand_daemon.protocol.jobs import Output, RunSpec


class Assignment(Struct, frozen=True):
    version: str
    name: str  # under which the scheduler counts how often it was begun
    label: str
    spec: RunSpec  # with a `part`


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
    is_set_up_failure: bool  # or else its daemon was lost


AnyAnswer = Lacking | Measured | Unfit
