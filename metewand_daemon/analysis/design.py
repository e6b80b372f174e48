"""What an experiment needs before it can support a verdict."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from metewand_daemon.analysis.reasons import (
    MANIFEST_REMEDIES,
    Reason,
    format_reasons,
    with_remedies,
)
from metewand_daemon.analysis.units import format_count
from metewand_daemon.errors import ManifestError
from metewand_daemon.planning.manifest import Manifest
from metewand_daemon.planning.plan import select_experiments

MIN_BLOCKS = 5
MIN_SEEDS = 5
MIN_PROCESSES = 3  # a side
MIN_TIMED_REGION_NS = 100_000

TOO_FEW_PROCESSES = Reason(
    "too_few_processes", "too few processes, and repeats within one are not independent evidence"
)


def design_problems(blocks: int, seeds: int, run_order: str = "randomized") -> Iterator[Reason]:
    """Yield the reasons why such a design gives no verdict, whatever it measures.

    In paired order, `blocks` are the rounds, however many seeds each has.
    """
    unit = "round" if run_order == "paired" else "block"
    if run_order == "sequential":
        yield Reason(
            "sequential_order", "in sequential order, a machine that drifts looks like a difference"
        )
    if 1 < seeds < MIN_SEEDS:
        yield Reason(
            "too_few_seeds",
            f"too few seeds ({seeds}): the seed is the unit of evidence, and a verdict needs "
            f"{MIN_SEEDS}",
        )
    elif blocks < MIN_BLOCKS:
        yield Reason(
            "too_few_blocks",
            f"too few {unit}s: {format_count(blocks, unit)}, and a verdict needs {MIN_BLOCKS}",
        )


def design_faults(manifest: Manifest, experiments: Sequence[str] = ()) -> Iterator[str]:
    """Yield a sentence for each of the chosen experiments that could give no verdict."""
    for experiment in select_experiments(manifest, experiments):
        run_order = manifest.execution_policies[experiment.execution_policy].run_order
        seeds = experiment.implementation_repetitions
        count = experiment.measurement_repetitions
        blocks = MIN_BLOCKS if count == "auto" else count * (1 if run_order == "paired" else seeds)
        problems = design_problems(blocks, seeds, run_order)
        if text := format_reasons(with_remedies(problems, MANIFEST_REMEDIES)):
            yield f'the experiment "{experiment.name}" could give no verdict: {text}.'


def check_design(manifest: Manifest, experiments: Sequence[str], path: Path) -> None:
    """Raise ManifestError if one of the chosen experiments could give no verdict."""
    if fault := next(design_faults(manifest, experiments), None):
        raise ManifestError(f"{path}: {fault}")
