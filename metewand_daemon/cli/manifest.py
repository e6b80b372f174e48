"""`check`, `plan` and `schema`: what can be said of a manifest before measuring."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Option

from metewand_daemon.analysis.units import format_count, label
from metewand_daemon.cli.options import (
    DEFAULT_MANIFEST,
    ExperimentsOption,
    ManifestOption,
    OutputOption,
)
from metewand_daemon.cli.output import Output
from metewand_daemon.cli.terminal import one_line, say, say_fields
from metewand_daemon.planning.plan import (
    ExperimentPlan,
    count_slots,
    describe,
    make_plan,
    manifest_hash,
)
from metewand_daemon.planning.reader import read_manifest
from metewand_daemon.planning.schema import manifest_schema

_CANDIDATES_SHOWN = 200


def check(
    manifest: ManifestOption = DEFAULT_MANIFEST,
    workers: Annotated[
        bool, Option("--workers", help="Also load each function, and run the reference cases.")
    ] = False,
    output: OutputOption = Output.human,
) -> int:
    """Validate a manifest."""
    content = read_manifest(manifest)
    slots = sum(count_slots(content, [experiment.name]) for experiment in content.experiments)
    result = {
        "benchmark": content.name,
        "manifest_hash": manifest_hash(content),
        "experiments": [experiment.name for experiment in content.experiments],
        "measured_slots": slots,
    }
    counts = format_count(len(content.experiments), "experiment"), format_count(slots, "slot")
    sentence = f"{one_line(str(manifest))} is valid: {' with '.join(counts)} to measure."
    if workers:
        return _check_workers(manifest, result, sentence, output)
    output.result(result, sentence)
    return 0


def _check_workers(manifest: Path, result: dict[str, Any], sentence: str, output: Output) -> int:
    from metewand_daemon.cli import following
    from metewand_daemon.cli.progress import showing_progress
    from metewand_daemon.client import Client

    with Client() as client:
        job = following.pinned(client, client.check(manifest))
        try:
            with showing_progress(job):
                info = job.wait()
        except KeyboardInterrupt:
            job.cancel()
            raise
        status = following.conclude(job, info, output, result)
    if output.is_human and status == 0:
        say(f"{sentence}\nIts functions load, and no reference case fails.", wrap=True)
    return status


def plan(
    manifest: ManifestOption = DEFAULT_MANIFEST,
    experiments: ExperimentsOption = None,
    output: OutputOption = Output.human,
) -> int:
    """Show what a run would measure, without running anything."""
    planned = make_plan(read_manifest(manifest), experiments or ())
    if not output.is_human:
        output.result(describe(planned))
        return 0
    slots = sum(experiment.measured_slots for experiment in planned.experiments)
    say(
        f"{one_line(planned.benchmark)}: {format_count(len(planned.experiments), 'experiment')}, "
        f"{format_count(slots, 'measured slot')}",
        wrap=True,
    )
    for experiment in planned.experiments:
        _show_experiment(experiment)
    return 0


def _show_experiment(experiment: ExperimentPlan) -> None:
    from metewand_daemon.cli.tables import Column, show, show_table, text

    policy, candidates = experiment.policy, experiment.candidates
    controls = {name: getattr(policy, name) for name in ("timeout", "memory", "cpus", "threads")}
    show("", text(f"Experiment {experiment.name}", "bold"))
    say_fields(
        {
            "Measured slots": f"{experiment.measured_slots:,} = "
            f"{format_count(len(candidates), 'candidate')} × "
            f"{format_count(experiment.implementation_repetitions, 'seed')} × "
            f"{format_count(experiment.measurement_repetitions, 'measurement')}",
            "Warm-up slots": f"{experiment.warmup_slots:,}",
            "run-order": policy.run_order,
            "max-concurrency": str(policy.max_concurrency),
            "worker-reuse": str(policy.worker_reuse).lower(),
            "timing-scope": policy.timing_scope,
            **{name: str(value or "") for name, value in controls.items()},
        }
    )
    shown = candidates[:_CANDIDATES_SHOWN]
    say()
    show_table(
        Column("Dataset", [label(one.dataset, one.parameters.dataset) for one in shown]),
        Column("Problem", [label(one.problem, one.parameters.problem) for one in shown]),
        Column(
            "Implementation",
            [label(one.implementation, one.parameters.implementation) for one in shown],
        ),
        Column("Case", [one.case or "" for one in shown]),
    )
    if rest := len(candidates) - len(shown):
        say(f"And {rest:,} more, which `--output json` lists.")


def schema(output: OutputOption = Output.human) -> int:
    """Print the manifest's JSON Schema, for editors."""
    content = manifest_schema()
    output.result(content)
    if output.is_human:
        say(msgspec.json.format(msgspec.json.encode(content)).decode())
    return 0
