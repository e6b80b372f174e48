"""What the client asks of a suite, and the benchmarks that it gets in answer."""

from msgspec import Struct

from metewand_worker.loading.suite import Suite


class Benchmark(Struct, frozen=True):
    name: str
    file: str
    group: str | None = None  # whose members are compared with each other
    timeout: float | None = None  # in seconds, if the suite sets one; 0 is no limit


class Query(Struct, frozen=True):
    """What the client wants to know of a suite."""

    suite: Suite
    keyword: str | None = None  # for pytest, whose `-k` sees more than names
    needs_groups: bool = False
    more_files: tuple[str, ...] = ()  # with benchmarks, though pytest may not know them by name


class Listing(Struct, frozen=True):
    root: str
    benchmarks: list[Benchmark]
    deselected: int = 0
    skipped: int = 0
    error: str | None = None  # in the words of the suite's tool
