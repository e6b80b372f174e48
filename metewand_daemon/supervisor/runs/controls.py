"""What a policy's controls come to on this machine, and how firmly each one holds."""

from collections.abc import Mapping

from metewand_daemon.cpus import Cpus
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.manifest import ExecutionPolicy
from metewand_daemon.protocol.records import Enforcement
from metewand_daemon.quantities import parse_duration, parse_size

_THREAD_VARIABLES = (
    *(f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")),
    *("RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "VECLIB_MAXIMUM_THREADS"),
)


class Controls:
    def __init__(self, policy: ExecutionPolicy, measured_slots: int, cpus: Cpus) -> None:
        self.timeout = parse_duration(policy.timeout) if policy.timeout else None
        self.memory = parse_size(policy.memory) if policy.memory else None
        self._policy = policy
        self._cpus = cpus.usable
        self._per_lane = min(policy.cpus or 0, len(self._cpus))
        lanes = min(policy.max_concurrency, measured_slots) if policy.cpus else 0
        self._cpu_shortfall = self._find_shortfall(cpus, lanes)

    @property
    def helpers(self) -> int:
        return max(self._per_lane - 1, 0)

    def cpus_of(self, lane: int) -> tuple[int, ...]:
        """Gives a lane's CPUs: its own, unless there are too few, and lanes share evenly."""
        first = (
            0 if self._policy.run_order == "paired" else lane * self._per_lane
        )  # they take turns
        places = range(first, first + self._per_lane)
        return tuple(sorted(self._cpus[place % len(self._cpus)] for place in places))

    def _find_shortfall(self, cpus: Cpus, lanes: int) -> str | None:
        """Says why the lanes can't have equal CPUs of their own, if they can't."""
        wanted, available = (self._policy.cpus or 0) * lanes, min(len(self._cpus), cpus.quota)
        if wanted > available:
            cause = "'s cgroup allows" if cpus.quota < len(cpus.kinds) else " has"
            return f"needs {wanted} CPUs, and the daemon{cause} {available:g}"
        speeds = {sum(map(cpus.kinds.__getitem__, self.cpus_of(lane))) for lane in range(lanes)}
        return "would give some lanes a slower kind of CPU" if len(speeds) > 1 else None

    def variables(
        self, submitted: Mapping[str, str], declared: Mapping[str, str]
    ) -> dict[str, str]:
        """Adds the thread counts. `threads` overrules the manifest's variables; `cpus` doesn't."""
        count = self._policy.threads or self._per_lane
        if not count:
            return {**submitted, **declared}
        others = (name for name in (*submitted, *declared) if name.endswith("_NUM_THREADS"))
        threads = dict.fromkeys((*_THREAD_VARIABLES, *others), str(count))
        if self._policy.threads:
            return {**submitted, **declared, **threads}
        return {**submitted, **threads, **declared}

    def record(self, variables: Mapping[str, str]) -> dict[str, Enforcement]:
        """Says how firmly each control that the policy asks for holds."""
        policy = self._policy
        record: dict[str, Enforcement] = {}
        if policy.timeout:
            record["timeout"] = "enforced"
        if policy.memory:
            record["memory"] = "best_effort"
        if policy.cpus:
            record["cpus"] = "best_effort" if self._cpu_shortfall else "enforced"
        if count := policy.threads or self._per_lane:
            holds = all(variables[name] == str(count) for name in _THREAD_VARIABLES)
            record["threads"] = "enforced" if holds else "best_effort"
        if not policy.network:
            record["network"] = "unsupported"
        return record

    def refuse_if_required(self, experiment: str) -> None:
        if self._policy.enforcement != "required":
            return
        reasons = {
            "memory": "is checked by sampling, which a brief peak can escape",
            "cpus": self._cpu_shortfall,
            "network": "can't be taken away (write `network: true` to allow it)",
        }
        lacking = [
            f"`{control}` {reasons[control]}"
            for control, how in self.record(self.variables({}, {})).items()
            if how != "enforced"
        ]
        if lacking:
            raise SetupError(
                f'The experiment "{experiment}" has `enforcement: required`, but '
                f"{'; '.join(lacking)}. Change that, or use `enforcement: best_effort`."
            )
