"""The reasons for a verdict, and what a user can change about each."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

ReasonCode = Literal[
    "decided",
    "unsettled",
    "within_threshold",
    "unresolved",
    "unresolved_seeds",
    "one_seed",
    "sequential_order",
    "too_few_blocks",
    "too_few_seeds",
    "too_few_processes",
    "too_brief",
    "first_call_differs",
    "not_measured",
    "failed_attempts",
    "process_left_running",
    "thread_left_working",
    "machines_disagree",
    "not_interleaved",
    "runs_differ",
]
Remedies = Mapping[ReasonCode, str]

MANIFEST_REMEDIES: Remedies = {
    "unsettled": "raise --budget, or ask for a coarser --precision",
    "unresolved": "raise measurement-repetitions to see finer",
    "unresolved_seeds": "raise implementation-repetitions to see finer",
    "one_seed": "raise implementation-repetitions",
    "sequential_order": "set run-order: randomized or paired",
    "too_few_blocks": "raise measurement-repetitions (10 is a good start)",
    "too_few_seeds": "raise implementation-repetitions, or set it to 1 to judge one seed",
    "too_few_processes": "set worker-reuse: false",
    "too_brief": "set loops: auto, or give it more work",
    "first_call_differs": (
        "set warmup-runs: 1 to judge later calls, or loops: 1 and worker-reuse: false to judge "
        "first calls"
    ),
    "process_left_running": "make the command wait for what it starts",
    "thread_left_working": "wait for it, or start it in prepare if it is no part of the work",
    "not_interleaved": "use run --against",
    "runs_differ": "use the same in both",
}
# For a run of `metewand time`, which has options and no manifest.
TIME_REMEDIES: Remedies = {
    "unsettled": MANIFEST_REMEDIES["unsettled"],
    "unresolved": "raise --runs to see finer",
    "sequential_order": "move what differs from --setup to --prepare, so that they can take turns",
    "too_few_blocks": "raise --runs (10 is a good start)",
    "process_left_running": MANIFEST_REMEDIES["process_left_running"],
    "not_interleaved": "give both commands to one `metewand time`",
}
# For `timeit`, `compare()` and suites, which have no manifest either.
SNIPPET_REMEDIES: Remedies = {
    "unsettled": "raise the budget, or ask for a coarser precision",
    "unresolved": "ask for more repetitions, or leave them out to measure until sure",
    "too_few_blocks": "ask for more repetitions, or leave them out to measure until sure",
    "thread_left_working": "wait for it",
    "not_interleaved": "measure both in one run",
}
# What differs in paired order, which calibrates loops itself.
PAIRED_REMEDIES: Remedies = {
    "too_brief": "give each call more work",
    "first_call_differs": "clear its cache in each call, or set warmup-runs: 1 to judge the cache",
}


class Reason(Struct, frozen=True):
    code: ReasonCode
    finding: str
    remedy: str | None = None


def with_remedies(reasons: Iterable[Reason], remedies: Remedies) -> list[Reason]:
    return [Reason(one.code, one.finding, remedies.get(one.code)) for one in reasons]


def format_reasons(reasons: Iterable[Reason]) -> str:
    return "; ".join(
        f"{one.finding}: {one.remedy}" if one.remedy else one.finding for one in reasons
    )
