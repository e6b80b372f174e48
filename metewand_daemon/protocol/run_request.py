"""What a user asks of `run`, before any file has been read."""

from msgspec import Struct


class RunRequest(Struct, frozen=True, kw_only=True):
    """Paths are absolute, and shares are fractions: 5% is 0.05."""

    directory: str  # where it was asked from

    # What to measure: a manifest or suites. With neither, whichever the directory has.
    manifest: str | None = None
    suites: list[str] = []
    keyword: str | None = None  # `-k`
    experiments: list[str] = []
    implementations: list[str] = []  # for suites, the exact names of benchmarks
    datasets: list[str] = []

    # On which code
    revision: str | None = None  # None is the working tree
    against: str | None = None
    keep: list[str] = []  # taken from the working tree on every side
    python: str | None = None

    # Until when
    repetitions: int | str | None = None  # a number or "auto"
    precision: float | None = None
    budget: float | None = None  # in seconds, for the whole run
    fail_if_slower: float | None = None
    fail_if_bigger: float | None = None

    cluster: str | None = None
