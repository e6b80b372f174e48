"""Profiles a benchmark's calls for `explain`, in place of measuring them."""

from metewand_worker.link.connection import Link
from metewand_worker.link.messages import Measure
from metewand_worker.link.shared_status import SharedStatus
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.turns import Turns


def turns_for(order: Measure, link: Link, status: SharedStatus, usage: ResourceUsage) -> Turns:
    """Returns the turns that an order asks for. A worker that measures imports no profiler."""
    if not order.profiler:
        return Turns(link.exchange, status, usage)
    from metewand_worker.measuring.profiling.profiled_turns import ProfiledTurns

    return ProfiledTurns(order.profiler, link, status, usage)
