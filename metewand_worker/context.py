"""What a benchmark's functions are given, and what an evaluator may return."""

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
        from pathlib import Path

        self.parameters = parameters or {}
        self.problem_parameters = problem_parameters or {}
        self.seed = seed
        self.seed32 = seed % 2**32
        self.semantics = {} if semantics is None else semantics
        self.dataset_dir = Path(dataset_dir)

    def __repr__(self) -> str:
        return f"Context({', '.join(f'{key}={getattr(self, key)!r}' for key in self.__slots__)})"


class Evaluation(Struct, frozen=True):
    """Metrics with a verdict. `not_reached` and `invalid` fail the attempt, but keep them."""

    metrics: dict[str, Any]
    verdict: Verdict = "not_required"
