"""Names a suite for a worker to load."""

from typing import Literal

from msgspec import Struct

Kind = Literal["pytest", "asv", "pyperf"]


class Suite(Struct, frozen=True):
    """Benchmarks that one process can serve. Its paths are absolute."""

    kind: Kind
    directory: str  # the working directory
    root: str  # pytest's rootdir, or asv's benchmark_dir; "" leaves it to the tool
    paths: tuple[str, ...]  # files, and before it has been listed directories too

    @property
    def adapter(self) -> str:
        return f"metewand_worker.suites.{self.kind}_adapter"
