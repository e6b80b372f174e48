"""The verdicts of stored runs, compared as their specs say, with the gate's decision."""

from collections.abc import Iterable

from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare, compare_runs
from metewand_daemon.analysis.findings import MeasuredCommit, Side
from metewand_daemon.analysis.gate import decide
from metewand_daemon.analysis.goals import goals_of
from metewand_daemon.analysis.reasons import (
    MANIFEST_REMEDIES,
    SNIPPET_REMEDIES,
    TIME_REMEDIES,
    Remedies,
)
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.planning import builtin
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.plan import Plan, make_plan
from metewand_daemon.protocol.jobs import JobInfo, RunSpec
from metewand_daemon.protocol.records import Attempt

_SIDES: tuple[Side, Side] = "baseline", "subject"


def judge_run(
    info: JobInfo, spec: RunSpec, attempts: Iterable[Attempt], baseline: str | None = None
) -> Verdicts:
    """Compare a run's implementations, and decide its gate unless another `baseline` is chosen.

    `info` must be older than `attempts`, so that a run that it calls complete has them all.
    """
    plan, remedies = _read_spec(spec)
    gate = spec.gate
    against, goals = gate.revision if gate else None, goals_of(plan, gate)
    if baseline is not None:
        goals = {
            name: goal._replace(threshold=None, memory_threshold=None)
            for name, goal in goals.items()
        }
    verdicts = compare(
        attempts,
        baseline,
        _order(plan),
        against=against,
        added=gate.added if gate else (),
        goals=goals,
        remedies=remedies,
    )
    verdicts = replace(verdicts, commits=_commits(spec))
    limits = (gate.threshold, gate.memory_threshold) if gate else (None, None)
    is_all_new = verdicts.new and not verdicts.comparisons
    if (limits == (None, None) and not is_all_new) or baseline is not None:
        return verdicts
    if _is_complete(info, bool(goals)):
        return replace(verdicts, gate=decide(verdicts.comparisons, *limits))
    # Only the intervals of `auto` hold at any moment, and what is yet to come can't undo a failure.
    known = decide([it for it in verdicts.comparisons if it.settled is not None], *limits)
    return replace(verdicts, gate=known) if known.outcome == "fail" else verdicts


def _is_complete(info: JobInfo, is_open_ended: bool) -> bool:
    has_all = bool(info.progress and info.progress.finished == info.progress.total)
    return has_all and (info.state in ("succeeded", "failed") or not is_open_ended)


def judge_runs(
    earlier: Iterable[Attempt],
    later: Iterable[Attempt],
    specs: tuple[RunSpec, RunSpec],
    ids: tuple[str, str],
) -> Verdicts:
    """Compare the `later` run with the `earlier` one, whose spec and id come first."""
    spec = specs[1]
    plan, remedies = _read_spec(spec)
    if builtin.is_builtin(decode_manifest(spec.manifest)):
        # Its work reads no seed, so it doesn't matter that another version may derive another.
        earlier, later = ((replace(it, seed=0) for it in run) for run in (earlier, later))
    verdicts = compare_runs(earlier, later, _order(plan), names=ids, remedies=remedies)
    commits = [
        MeasuredCommit(side, own.commit.id, own.commit.is_dirty, f"job {id}")
        for side, own, id in zip(_SIDES, specs, ids, strict=True)
        if own.commit
    ]
    return replace(verdicts, commits=commits)


def _commits(spec: RunSpec) -> list[MeasuredCommit]:
    gate, own = spec.gate, spec.commit
    baseline = [MeasuredCommit("baseline", gate.commit, name=gate.revision)] if gate else []
    return baseline + ([MeasuredCommit("subject", own.id, own.is_dirty)] if own else [])


def _read_spec(spec: RunSpec) -> tuple[Plan, Remedies]:
    """Return the run's plan, and the advice that suits the run's author."""
    manifest = decode_manifest(spec.manifest)
    plan = make_plan(manifest, spec.experiments)
    if spec.suites or any(code.call for code in spec.implementations.values()):
        return plan, SNIPPET_REMEDIES
    return plan, TIME_REMEDIES if spec.command_lines else MANIFEST_REMEDIES


def _order(plan: Plan) -> list[str]:
    return [candidate.id for experiment in plan.experiments for candidate in experiment.candidates]
