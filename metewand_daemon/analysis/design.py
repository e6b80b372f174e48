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
    """Yield the reasons why such a design gives no verdict, whatever it measures."""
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
            f"too few blocks: {format_count(blocks, 'block')}, and a verdict needs {MIN_BLOCKS}",
        )


def check_design(manifest: Manifest, experiments: Sequence[str], path: Path) -> None:
    """Raise ManifestError if one of the chosen experiments could give no verdict."""
    for experiment in select_experiments(manifest, experiments):
        run_order = manifest.execution_policies[experiment.execution_policy].run_order
        seeds = experiment.implementation_repetitions
        rounds = experiment.measurement_repetitions
        blocks = seeds * (MIN_BLOCKS if rounds == "auto" else rounds)
        problems = design_problems(blocks, seeds, run_order)
        if text := format_reasons(with_remedies(problems, MANIFEST_REMEDIES)):
            raise ManifestError(
                f'{path}: the experiment "{experiment.name}" could give no verdict: {text}.'
            )
