"""Where one attempt's calls spent their time. It is stored as that attempt's metric `profile`."""

from typing import Literal

from msgspec import Struct

SAMPLED_SECONDS = 1.0  # of calls in an attempt, or one call
SAMPLES_PER_SECOND = 500

Origin = Literal["own", "installed", "standard"]


class Function(Struct, frozen=True, array_like=True):
    file: str  # the user's own path; of a library, the path below its import root
    name: str  # qualified
    line: int
    last_line: int
    origin: Origin


class Profile(Struct, frozen=True):
    functions: list[Function]
    calls: list[float | None]  # of each function in one call of the benchmark, if counted
    stacks: list[tuple[list[int], float]]  # functions, the outermost first, and independent samples
