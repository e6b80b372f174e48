"""`metewand plan`."""

from metewand_daemon.analysis.units import format_count, label
from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import one_line, say, say_fields, tell
from metewand_daemon.cli.run_options import takes_request
from metewand_daemon.planning.plan import ExperimentPlan, Plan, describe, make_plan
from metewand_daemon.planning.reader import read_requested
from metewand_daemon.protocol.run_request import RunRequest

_CANDIDATES_SHOWN = 200


@takes_request("cluster")
def plan(request: RunRequest, output: OutputOption = OutputFormat.human) -> int:
    """Show what a run would measure, without measuring anything."""
    if request.suites:
        from metewand_daemon.client.suites.bundling import read_suites

        manifest = read_suites(request)
    else:
        manifest = read_requested(request)
    planned = make_plan(manifest, request.experiments)
    if not output.is_human:
        output.result(describe(planned))
        return 0
    if request.suites:
        _show_benchmarks(planned)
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


def _show_benchmarks(planned: Plan) -> None:
    """Prints one name a line, for other programs to read too."""
    for experiment in planned.experiments:
        for name in (it.implementation for it in experiment.candidates):
            say(name if name == experiment.name else f"{name}  (group {experiment.name})")
    count = sum(len(experiment.candidates) for experiment in planned.experiments)
    tell(f"{format_count(count, 'benchmark')} in {one_line(planned.benchmark)}.")


def _show_experiment(experiment: ExperimentPlan) -> None:
    from metewand_daemon.cli.rendering.tables import Column, show, show_table, text

    policy, candidates = experiment.policy, experiment.candidates
    count = experiment.measurement_repetitions
    controls = {name: getattr(policy, name) for name in ("timeout", "memory", "cpus", "threads")}
    show("", text(f"Experiment {experiment.name}", "bold"))
    say_fields(
        {
            "Measured slots": f"{experiment.measured_slots:,} = "
            f"{format_count(len(candidates), 'candidate')} × "
            f"{format_count(experiment.implementation_repetitions, 'seed')} × "
            + (
                "1 round, and more until sure"
                if count == "auto"
                else format_count(count, "measurement")
            ),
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
