"""The verdicts of stored runs, compared as their specs say, with the gate's decision."""

from collections.abc import Iterable

from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare, compare_runs
from metewand_daemon.analysis.gate import decide
from metewand_daemon.analysis.reasons import MANIFEST_REMEDIES, TIME_REMEDIES, Remedies
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.planning import builtin
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.protocol.jobs import JobInfo, RunSpec
from metewand_daemon.protocol.records import Attempt


def judge_run(
    info: JobInfo, spec: RunSpec, attempts: Iterable[Attempt], baseline: str | None = None
) -> Verdicts:
    """Compare a run's implementations, and decide its gate unless another `baseline` is chosen.

    `info` must be older than `attempts`, so that a run that it calls complete has them all.
    """
    order, remedies = _read_spec(spec)
    against = spec.gate.revision if spec.gate else None
    verdicts = compare(attempts, baseline, order, against=against, remedies=remedies)
    is_complete = info.progress and info.progress.finished == info.progress.total
    if spec.gate and spec.gate.threshold is not None and is_complete and baseline is None:
        return replace(verdicts, gate=decide(verdicts.comparisons, spec.gate.threshold))
    return verdicts


def judge_runs(
    earlier: Iterable[Attempt], later: Iterable[Attempt], spec: RunSpec, ids: tuple[str, str]
) -> Verdicts:
    """Compare the `later` run, whose spec this is, with the `earlier` one."""
    order, remedies = _read_spec(spec)
    if builtin.is_builtin(decode_manifest(spec.manifest)):
        # Its work reads no seed, so it doesn't matter that another version may derive another.
        earlier, later = ((replace(it, seed=0) for it in run) for run in (earlier, later))
    return compare_runs(earlier, later, order, names=ids, remedies=remedies)


def _read_spec(spec: RunSpec) -> tuple[list[str], Remedies]:
    """Return the candidates' ids as planned, and the advice that suits the run's author."""
    manifest = decode_manifest(spec.manifest)
    plan = make_plan(manifest, spec.experiments)
    order = [candidate.id for experiment in plan.experiments for candidate in experiment.candidates]
    is_from_time = builtin.is_builtin(manifest) and manifest.name == "time"
    return order, TIME_REMEDIES if is_from_time else MANIFEST_REMEDIES
