"""Turns a request into what the daemon needs to run it."""

from collections.abc import Callable

from metewand_daemon.analysis.design import check_design
from metewand_daemon.client.bundle import Bundle as Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.manifest_runs import bundle_manifest
from metewand_daemon.client.suites.bundling import bundle_suites
from metewand_daemon.client.suites.discovery import with_suites
from metewand_daemon.planning.parts import require_blocks
from metewand_daemon.planning.plan import count_slots, make_plan
from metewand_daemon.planning.reader import read_requested
from metewand_daemon.protocol.run_request import RunRequest


def bundle_run(
    request: RunRequest, connect: Callable[[], Connection], check_only: bool = False
) -> Bundle:
    """Bundles a run. What can be refused without a daemon is, before one is started."""
    if not check_only and (request := with_suites(request)).suites:
        return bundle_suites(request, connect)
    manifest, experiments = read_requested(request), request.experiments
    if not check_only:
        count_slots(manifest, experiments)
    if request.against is not None:
        check_design(manifest, experiments, request.manifest_path)
    if request.cluster is not None:
        require_blocks(make_plan(manifest, experiments))
    return bundle_manifest(manifest, request, connect(), check_only)
