"""What a benchmark's functions are given, and what an evaluator may return."""

import functools
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from metewand_worker.outcomes import Verdict

if TYPE_CHECKING:
    from pathlib import Path


class Context:
    """The second argument of an implementation, and the last of a generator or evaluator."""

    __slots__ = ("dataset_dir", "parameters", "problem_parameters", "seed", "seed32", "semantics")

    def __init__(
        self,
        parameters: dict[str, Any] | None = None,
        problem_parameters: dict[str, Any] | None = None,
        seed: int = 0,
        semantics: Any = None,
        dataset_dir: "str | Path" = ".",
    ) -> None:
        self.parameters = parameters or {}
        self.problem_parameters = problem_parameters or {}
        self.seed = seed
        self.seed32 = seed % 2**32
        self.semantics = {} if semantics is None else semantics
        self.dataset_dir = _as_path(dataset_dir)

    def __repr__(self) -> str:
        return f"Context({', '.join(f'{key}={getattr(self, key)!r}' for key in self.__slots__)})"


@functools.lru_cache(64)  # since parsing a path costs more than all the rest of a context
def _as_path(name: "str | Path") -> "Path":
    from pathlib import Path

    return Path(name)


class Evaluation(Struct, frozen=True):
    """Metrics with a verdict. `not_reached` and `invalid` fail the attempt, but keep them."""

    metrics: dict[str, Any]
    verdict: Verdict = "not_required"
