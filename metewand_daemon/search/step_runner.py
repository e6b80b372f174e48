"""Answers a search's question with an ordinary run of two revisions."""

import hashlib
import itertools
import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager

import msgspec
from msgspec.structs import replace

from metewand_daemon.analysis.runs import judge_run
from metewand_daemon.analysis.search.benchmarks import Target, not_run, readings_of
from metewand_daemon.analysis.search.steps import Question, SearchStep
from metewand_daemon.client import Client, Job
from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.frozen_runs import ThawedRun
from metewand_daemon.errors import JobFailed, SetupError, UsageError
from metewand_daemon.protocol.environment import PASSED_ON_PREFIX
from metewand_daemon.protocol.jobs import ENDED, JobInfo

_PRECISION = 0.4  # of a threshold, which ends a step whose ratio is right on that
# A step that ends for one of these says nothing about its revisions.
_ACCIDENTS = {
    "cancelled",
    "interrupted",
    "repeatedly_interrupted",
    "timeout",
    "storage_failure",
    "internal_error",
}


class StepRunner:
    def __init__(
        self,
        client: Client,
        search: str,
        variables: list[str],
        today: ThawedRun,
        targets: Mapping[str, Target],
        threshold: float,
    ) -> None:
        self._client = client
        self._search = client.job(search).info()
        self._today = today
        self._targets = targets
        self._began_at = time.time()
        self.added = {name: os.environ.pop(PASSED_ON_PREFIX + name) for name in variables}
        stated = min(it.experiment.precision for it in targets.values())
        self.precision = today.run.request.precision or min(stated, _PRECISION * threshold)

    def take(
        self, question: Question, names: list[str], label: str, share: AbstractContextManager[None]
    ) -> SearchStep:
        """Exports, builds and submits inside `share`, so as to disturb no measurement."""
        targets = {name: self._targets[name] for name in names}
        with share:
            try:
                bundle = self._bundle(question, list(targets.values()))
            except (SetupError, UsageError) as error:
                # If the commits are gone, the fault isn't theirs.
                self._today.require_commits(question.revision, question.against)
                return SearchStep(question, dict.fromkeys(names, not_run(str(error))))
            job = self._find_or_submit(bundle, [question, names], label)
        info = job.wait()
        if info.failure and _had_an_accident(info):
            raise JobFailed(
                f"Its step, job {job.id}, ended as {info.state}: {info.failure.message}"
            )
        if info.failure and info.failure.code != "attempts_failed":
            return SearchStep(question, dict.fromkeys(names, not_run(info.failure.message, job.id)))
        spec, attempts = job.details().spec, list(job.attempts())
        assert spec.gate
        comparisons = judge_run(info, spec, attempts).comparisons
        readings = readings_of(targets, job.id, spec.gate.revision, comparisons, attempts)
        return SearchStep(question, dict(readings))

    def _bundle(self, question: Question, targets: list[Target]) -> Bundle:
        request, threshold = self._today.run.request, question.threshold
        precision = min(_PRECISION * threshold, 0.5) if threshold else self.precision
        request = replace(
            request,
            revision=question.revision,
            against=question.against,
            experiments=sorted({it.experiment.name for it in targets}),
            implementations=sorted({it.candidate.implementation for it in targets}),
            datasets=sorted({it.candidate.dataset for it in targets}),
            precision=round(precision, 6) if request.repetitions == "auto" else None,
        )
        bundle = self._today.bundle(request)
        assert bundle.spec.gate
        gate = replace(bundle.spec.gate, threshold=threshold, is_two_sided=True)
        return replace(bundle, spec=replace(bundle.spec, gate=gate))

    def _find_or_submit(self, bundle: Bundle, identity: object, label: str) -> Job:
        """Gives the step's run. Its key finds one that an earlier coordinator left under way."""
        search, digest = self._search, hashlib.sha256(msgspec.json.encode(identity)).hexdigest()
        for attempt in itertools.count():
            job = self._client.run(
                bundle,
                env=self.added,
                priority=search.priority,
                label=f"job {search.job}, {label}",
                submission_key=f"step of job {search.job}: {digest} {attempt}",
            )
            info = job.info()
            if info.state not in ENDED or info.submitted_at > self._began_at:
                break
            if info.state == "interrupted":
                job.resume(env=self.added)
                break
            if not _had_an_accident(info):
                break
        return job


def _had_an_accident(info: JobInfo) -> bool:
    return bool(info.failure and info.failure.code in _ACCIDENTS)
