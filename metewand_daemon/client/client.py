"""`Client`: queueing jobs of every kind, and finding them again."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from metewand_daemon.client import forks, submitting
from metewand_daemon.client.administration import Administration
from metewand_daemon.client.connection import Connection, Pending
from metewand_daemon.client.durations import Duration, as_seconds
from metewand_daemon.client.job import Job, JobRefs, ids_of, tell_if_held
from metewand_daemon.client.surroundings import Env, variables_in
from metewand_daemon.client.transfer import store_blob
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import (
    FINDABLE,
    ExecSpec,
    JobInfo,
    JobKind,
    JobResult,
    JobState,
    SearchKind,
    TaskSpec,
)

if TYPE_CHECKING:
    from metewand_daemon.client.bundle import Bundle
    from metewand_daemon.client.executor import Executor
    from metewand_daemon.protocol.run_request import AnyPath, RunRequest

    Benchmarks = AnyPath | Sequence[AnyPath] | RunRequest

_JOBS_PER_REQUEST = 1000


class Client(Administration):
    """Queues jobs on a daemon, finds them again, and controls the daemon.

    With no arguments it finds the daemon as the CLI does. It starts the daemon of a state
    directory when none is running, unless `start` is false. It connects on first use, and again
    after a disconnection or a fork. Threads may share it. It loads pickles only from a daemon of
    its own user, unless `trust` is true.
    """

    # Queueing

    def submit(
        self,
        function: Callable[..., Any] | str,
        /,
        *args: Any,
        pool: str = "default",
        timeout: Duration | None = None,
        retries: int = 0,
        env: Env = None,
        after: JobRefs = (),
        priority: int = 0,
        label: str | None = None,
        submission_key: str | None = None,
        **kwargs: Any,
    ) -> Job:
        """Queues a task, which is durable once this returns.

        `function` is any callable, or "FILE.py:NAME". Submissions with one
        `submission_key` are one job. Other keywords go to the function.
        """
        make_specs = _task_spec_maker(function, [args], kwargs, pool, timeout, retries)
        return self._submit(make_specs, env, after, priority, label, submission_key)[0]

    def submit_many(
        self,
        function: Callable[..., Any] | str,
        items: Iterable[Any],
        *,
        pool: str = "default",
        timeout: Duration | None = None,
        retries: int = 0,
        env: Env = None,
        after: JobRefs = (),
        priority: int = 0,
        label: str | None = None,
    ) -> list[Job]:
        """Queues `function(item)` for each item: all of them, or none."""
        rows = [(item,) for item in items]
        make_specs = _task_spec_maker(function, rows, {}, pool, timeout, retries)
        return self._submit(make_specs, env, after, priority, label, None)

    def exec(
        self,
        command: Sequence[str | bytes | os.PathLike[str]],
        *,
        input: bytes | str | Path | None = None,
        awaits_input: bool = False,
        merge_output: bool = False,
        timeout: Duration | None = None,
        env: Env = None,
        after: JobRefs = (),
        priority: int = 0,
        label: str | None = None,
        submission_key: str | None = None,
    ) -> Job:
        """Queues a command, to run without a shell and with the machine to itself.

        `input` is its stdin: bytes, text, or the `Path` of a file, which is copied now.
        With `awaits_input`, stdin is a pipe that the wire protocol's `give_input` fills.
        `merge_output` gives stdout and stderr one pipe, which keeps their exact order.
        """
        if isinstance(command, str | bytes) or not command:
            raise UsageError('Give the command as a list of words, such as ["make", "bench"].')
        words = [*map(os.fsencode, command)]
        texts = [word.decode(errors="backslashreplace") for word in words]
        content = input.encode() if isinstance(input, str) else input
        spec = ExecSpec(
            command=texts,
            exact_command=[] if words == [*map(str.encode, texts)] else words,
            awaits_input=awaits_input,
            merge_output=merge_output,
            directory=None if self.address.is_remote else os.getcwd(),
            timeout=as_seconds(timeout),
        )

        def make_specs(connection: Connection) -> list[ExecSpec]:
            return [replace(spec, input=store_blob(connection, content)) if content else spec]

        return self._submit(make_specs, env, after, priority, label, submission_key)[0]

    def run(
        self,
        manifest: "AnyPath | Sequence[AnyPath] | RunRequest | Bundle" = (),
        *,
        keyword: str | None = None,
        experiments: Sequence[str] = (),
        implementations: Sequence[str] = (),
        datasets: Sequence[str] = (),
        against: str | None = None,
        keep: "Sequence[AnyPath]" = (),
        python: "AnyPath | None" = None,
        repetitions: int | str | None = None,
        precision: str | None = None,
        budget: Duration | None = None,
        fail_if_slower: str | None = None,
        fail_if_bigger: str | None = None,
        cluster: str | None = None,
        attached: bool = False,
        env: Env = None,
        after: JobRefs = (),
        priority: int = 0,
        label: str | None = None,
        submission_key: str | None = None,
    ) -> Job:
        """Queues a run of a manifest, or of the suites at one or several paths.

        The keywords are the options of `metewand run`, with `keyword` for `-k`. Percentages are
        text, such as "5%". `Job.verdicts` gives the answer, and decides the gate.
        An `attached` run moves only as fast as this client reads its `events()`, and is
        interrupted if the client stops reading or goes away.
        """
        with forks.no_fork:
            from metewand_daemon.client.bundle import Bundle
            from metewand_daemon.protocol.run_request import RunRequest, make_request

        if not isinstance(manifest, RunRequest | Bundle):
            paths = [manifest] if isinstance(manifest, str | os.PathLike) else [*manifest]
            manifest = make_request(
                paths,
                keyword=keyword,
                experiments=experiments,
                implementations=implementations,
                datasets=datasets,
                against=against,
                keep=keep,
                python=python,
                repetitions=repetitions,
                precision=precision,
                budget=budget,
                fail_if_slower=fail_if_slower,
                fail_if_bigger=fail_if_bigger,
                cluster=cluster,
            )
        if isinstance(manifest, RunRequest):
            with forks.no_fork:
                from metewand_daemon.client import runs

            manifest = runs.bundle_run(manifest, self.connect)
        bundle = manifest
        if attached:
            self.connect().refuse_to_wait_from_inside()
        return self._submit(
            lambda to: [bundle.upload(to)], env, after, priority, label, submission_key, attached
        )[0]

    def bisect(
        self, commits: str, benchmarks: "Benchmarks" = (), *, threshold: str = "5%", **options: Any
    ) -> Job:
        """Queues a search of "GOOD..BAD" for the commits that changed benchmarks.

        It takes the paths and keywords of `run`, but for the gate's. `Job.findings` is the answer.
        """
        return self._search("bisect", commits, benchmarks, threshold, False, None, **options)

    def history(
        self,
        commits: str,
        benchmarks: "Benchmarks" = (),
        *,
        tags: bool = False,
        points: int | None = None,
        threshold: str = "5%",
        **options: Any,
    ) -> Job:
        """Queues the measuring of a range's commits, or its `tags`, or so many `points` of it.

        It takes what `bisect` does.
        """
        return self._search("history", commits, benchmarks, threshold, tags, points, **options)

    def _search(
        self,
        kind: SearchKind,
        commits: str,
        benchmarks: "Benchmarks",
        threshold: str,
        tags: bool,
        points: int | None,
        env: Env = None,
        after: JobRefs = (),
        priority: int = 0,
        label: str | None = None,
        submission_key: str | None = None,
        **options: Any,
    ) -> Job:
        with forks.no_fork:
            from metewand_daemon.client.searches import bundle_search
            from metewand_daemon.protocol.run_request import RunRequest, make_request

        if not isinstance(benchmarks, RunRequest):
            paths = [benchmarks] if isinstance(benchmarks, str | os.PathLike) else [*benchmarks]
            benchmarks = make_request(paths, **options)
        upload = bundle_search(kind, commits, benchmarks, threshold, self, tags, points)
        return self._submit(upload, env, after, priority, label, submission_key)[0]

    def check(
        self,
        manifest: str | os.PathLike[str] = "metewand.yaml",
        *,
        env: Env = None,
        after: JobRefs = (),
    ) -> Job:
        """Queues a job that loads each of a manifest's functions and runs its reference cases."""
        with forks.no_fork:
            from metewand_daemon.client import runs
            from metewand_daemon.protocol.run_request import make_request

        bundle = runs.bundle_run(make_request(manifest=manifest), self.connect, check_only=True)
        return self.run(bundle, env=env, after=after)

    def executor(self, *args: Any, **options: Any) -> "Executor":
        """Makes an `Executor`, from the same arguments, whose calls end if this client closes."""
        with forks.no_fork:
            from metewand_daemon.client.executor import Executor

        if args and isinstance(args[0], str):
            return Executor(None, *args[1:], pool=args[0], client=self, **options)
        return Executor(*args, client=self, **options)

    def _submit(
        self,
        make_specs: submitting.SpecMaker,
        env: Env,
        after: JobRefs,
        priority: int,
        label: str | None,
        key: str | None,
        attached: bool = False,
    ) -> list[Job]:
        connection, ids = submitting.submit(
            self.connect,
            make_specs,
            priority,
            label,
            key,
            attached,
            ids_of(after),
            variables_in(env),
        )
        return [self._handle(job, connection) for job in ids]

    def _handle(self, job: str, connection: Connection) -> Job:
        """Ties a job to its store, since one that is made anew gives the same ids to other jobs."""
        store = connection.welcome.daemon

        def connect() -> Connection:
            if (current := self.connect()).welcome.daemon != store:
                raise UsageError(f"Job {job} is gone: the daemon now has another store.")
            return current

        return Job(job, connect)

    # Finding jobs

    def job(self, id: str | int) -> Job:
        """The job with this id. Raises UsageError if there is none."""
        return self._find(requests.GetJob(job=str(id)))

    def latest_job(self, kinds: Sequence[JobKind] = FINDABLE) -> Job:
        """This user's latest job from the working directory."""
        return self._find(requests.GetJob(directory=os.getcwd(), kinds=list(kinds)))

    def _find(self, request: requests.GetJob) -> Job:
        connection = self.connect()
        return self._handle(connection.ask(request, JobInfo).job, connection)

    def jobs(
        self,
        limit: int = 50,
        states: Sequence[JobState] = (),
        *,
        label: str | None = None,
        user: str | None = None,
        since: Duration | None = None,
    ) -> list[JobInfo]:
        """Lists the latest jobs that match, oldest first. `since` limits their submission's age."""
        found: list[JobInfo] = []
        while len(found) < limit:
            request = requests.ListJobs(
                limit=min(limit - len(found), _JOBS_PER_REQUEST),
                states=list(states),
                before=found[-1].job if found else None,
                label=label,
                user=user,
                since=as_seconds(since),
            )
            page = self.connect().ask(request, list[JobInfo])
            found += reversed(page)
            if len(page) < request.limit:
                break
        return found[::-1]

    def results(self, jobs: Sequence[Job]) -> Iterator[Any]:
        """Each job's `result()`, in order, with far fewer round trips."""
        for job, result in zip(jobs, self._wait_for_ends(ids_of(jobs)), strict=True):
            yield job.unwrap(result)

    def wait(self, jobs: JobRefs) -> list[JobInfo]:
        """Waits for all these jobs to end, however they do."""
        return [result.info for result in self._wait_for_ends(ids_of(jobs))]

    def _wait_for_ends(self, ids: list[str]) -> Iterator[JobResult]:
        connection = self.connect()
        connection.refuse_to_wait_from_inside(*ids)
        done = 0
        while some := ids[done : done + _JOBS_PER_REQUEST]:
            request = requests.WaitJobs(jobs=some)
            pending: Pending[list[JobResult]] = connection.send(request, list[JobResult])
            tell_if_held(connection, some[-1], pending)
            yield from (results := pending.result())
            done += len(results)

    def cancel(self, jobs: JobRefs, any_user: bool = False) -> list[str]:
        """Ends these jobs at once, and gives the ids of those that had not ended."""
        request = requests.CancelJobs(jobs=ids_of(jobs), any_user=any_user)
        return self.connect().ask(request, list[str])

    def cancel_all(self, any_user: bool = False) -> list[str]:
        """Ends all of this user's jobs at once, or everybody's, and gives their ids."""
        return self.connect().ask(requests.CancelJobs(jobs=None, any_user=any_user), list[str])


def _task_spec_maker(
    function: Callable[..., Any] | str,
    rows: Sequence[Sequence[Any]],
    keywords: dict[str, Any],
    pool: str,
    timeout: Duration | None,
    retries: int,
) -> submitting.SpecMaker:
    with forks.no_fork:
        from metewand_daemon.client import tasks
        from metewand_worker.loading.references import leading_arguments

    if not callable(function) and not isinstance(function, str):
        raise UsageError(f"A value of type {type(function).__name__} is not a function.")
    seconds = as_seconds(timeout)

    def make_specs(connection: Connection) -> Iterator[TaskSpec]:
        runtime, reference = tasks.register(connection, function)
        leading = leading_arguments(reference, function)
        for row in rows:
            yield TaskSpec(
                runtime=runtime,
                function=reference,
                arguments=tasks.send_arguments(connection, (*leading, *row), keywords),
                pool=pool,
                timeout=seconds,
                retries=retries,
            )

    return make_specs
