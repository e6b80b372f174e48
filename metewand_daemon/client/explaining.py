"""Explains a run or a bisection: has the daemon profile what changed, and reads the profiles."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from metewand_daemon.analysis.explanation import comparisons
from metewand_daemon.analysis.explanation.matching import Diff
from metewand_daemon.analysis.explanation.results import Explained, Explanation
from metewand_daemon.analysis.explanation.shares import Setting
from metewand_daemon.analysis.naming import Names
from metewand_daemon.analysis.results import Comparison
from metewand_daemon.analysis.search.findings import Bisection
from metewand_daemon.client.client import Client
from metewand_daemon.client.git import repository_around
from metewand_daemon.client.job import Job
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.profiles import attempts_needed, key_of, spec_for_profiles
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import RunSpec
from metewand_daemon.protocol.records import Attempt

# Submits a profiling run, and returns its job once that has ended.
RunProfiles = Callable[[RunSpec], Job]


def explain(
    client: Client, job: Job, run_profiles: RunProfiles | None, again: bool = False
) -> Explanation:
    """Explains a run or a bisection. Without `run_profiles`, only as far as profiles are kept."""
    if job.info().kind == "run":
        run = _StoredRun(client, job, run_profiles, again)
        changed = [it for it in run.comparisons if it.verdict in ("faster", "slower")]
        changed.sort(key=lambda it: -(it.ratio or 1))
        names = Names(run.comparisons)
        return Explanation(run.explain([(names.benchmark(it), None, it) for it in changed]))
    findings, explained = job.findings(wait=False), []
    culprits = findings.culprits if isinstance(findings, Bisection) else []
    for confirming in dict.fromkeys(it.job for it in culprits if it.job):
        run = _StoredRun(client, client.job(confirming), run_profiles, again)
        own = {it.job_candidate: it for it in culprits if it.job == confirming}
        pairs = [(own[one.candidate], one) for one in run.comparisons if one.candidate in own]
        explained += run.explain([(it.benchmark, it.commit, one) for it, one in pairs])
    return Explanation(explained)


class _StoredRun:
    def __init__(
        self, client: Client, job: Job, run_profiles: RunProfiles | None, again: bool
    ) -> None:
        self._client = client
        self._job = job
        self._run_profiles = run_profiles
        self._details = job.details()
        self._spec = self._details.spec
        self._manifest = manifest = decode_manifest(self._spec.manifest)
        self._policies = {
            it.name: manifest.execution_policies[it.execution_policy] for it in manifest.experiments
        }
        self._diffs: dict[tuple[str, str], Diff] = {}  # by the files' digests
        self._kept = None if again else self._details.profile
        is_explained = run_profiles or self._kept
        self.comparisons = job.verdicts(wait=False).comparisons if is_explained else []

    def explain(self, changes: Sequence[tuple[str, str | None, Comparison]]) -> list[Explained]:
        """Explains comparisons, each given with its benchmark's name and the commit to blame."""
        obstacles = [
            comparisons.obstacle(one, self._policies[one.experiment], self._spec)
            for *_, one in changes
        ]
        attempts = self._profile(
            [it[-1] for it, why in zip(changes, obstacles, strict=True) if not why]
        )
        found = []
        for (name, commit, one), why in zip(changes, obstacles, strict=True):
            bare = Explained(
                benchmark=name,
                baseline=one.baseline.removeprefix(f"{one.implementation}@")
                if self._spec.gate
                else one.baseline_label,
                commit=commit,
                ratio=one.ratio or 1,
                functions=[],
                reason=why,
                disturbed=False,
            )
            before, after = (attempts[key] for key in comparisons.keys_of(one))
            if why and self._run_profiles:
                found.append(bare)
            elif before and after:
                setting = self._setting(one, [*before, *after])
                policy = self._policies[one.experiment]
                found.append(comparisons.explain(bare, one, before, after, policy, setting))
        return found

    def _profile(self, changed: Sequence[Comparison]) -> dict[Hashable, list[Attempt]]:
        """Gives each side's attempts: those that are kept, if all are there and none failed."""
        wanted: defaultdict[Hashable, int] = defaultdict(int)
        for one in changed:
            seconds = min(one.mean_ns or 0, one.baseline_mean_ns or 0) / 1e9
            for key in comparisons.keys_of(one):
                wanted[key] = max(wanted[key], attempts_needed(one.ratio or 1, seconds))
        attempts = _by_candidate(self._client.job(self._kept) if self._kept else None)
        is_whole = all(
            attempts[key] and not any(it.failure for it in attempts[key]) for key in wanted
        )
        if is_whole or not self._run_profiles:
            return attempts
        assert self._details.setup
        spec = spec_for_profiles(self._spec, self._details.setup, wanted)
        return _by_candidate(self._run_profiles(replace(spec, profile_of=int(self._job.id))))

    def _setting(self, one: Comparison, attempts: Sequence[Attempt]) -> Setting:
        spec, setup, names = self._spec, self._details.setup, (one.baseline, one.implementation)
        assert setup
        before, after = (spec.sources_of(spec.implementations[name]).files for name in names)
        profiles = comparisons.profiles_in(attempts)
        diffs = {}
        for file in {it.file for profile in profiles for it in profile.functions}:
            old, new = (it[file].digest if file in it else "" for it in (before, after))
            if spec.gate and old != new:
                if (old, new) not in self._diffs:
                    self._diffs[old, new] = Diff(self._read(old), self._read(new))
                diffs[file] = self._diffs[old, new]
        environments = (self._manifest.implementations[name].environment for name in names)
        old_packages, new_packages = (setup.environments[it].packages for it in environments)
        base = spec.implementations[one.implementation].base
        root = repository_around(base) or base
        return Setting(diffs, spec.gate is not None, old_packages == new_packages, root)

    def _read(self, digest: str) -> bytes:
        content, connection = b"", self._client.connect()
        while digest and len(content) % requests.CHUNK_BYTES == 0:
            chunk = connection.ask(requests.Download(name=digest, offset=len(content)), bytes)
            if not chunk:
                break
            content += chunk
        return content


def _by_candidate(job: Job | None) -> dict[Hashable, list[Attempt]]:
    found = defaultdict(list)
    for attempt in job.attempts() if job else ():
        found[key_of(attempt.experiment, attempt)].append(attempt)
    return found
