"""Looking at a daemon, pausing its queue, cleaning its store and stopping it."""

import time

from metewand_daemon.client import forks, stopping
from metewand_daemon.client.connector import Connector
from metewand_daemon.client.durations import Duration, as_seconds
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol import locations, requests
from metewand_daemon.protocol.overview import Overview


class Administration(Connector):
    """The part of a `Client` that concerns the daemon as a whole."""

    def overview(self, known: Overview | None = None) -> Overview:
        """Pools, lanes and the queue. Returns `known` itself if nothing has changed since."""
        request = requests.GetOverview(known_version=known.version if known else -1)
        fresh: Overview | None = self.connect().ask(request, Overview | None)  # type: ignore[arg-type]
        result = fresh or known
        assert result is not None
        return result

    def pause(self) -> None:
        """Holds queued jobs. Running ones, and their children, go on."""
        self.connect().tell(requests.SetPaused(paused=True))

    def unpause(self) -> None:
        self.connect().tell(requests.SetPaused(paused=False))

    def clean(
        self, older_than: Duration, any_user: bool = False, dry_run: bool = False
    ) -> requests.Cleaned:
        """Deletes the jobs that ended at least so long ago. It waits for a running measurement."""
        if (seconds := as_seconds(older_than)) is None:
            raise UsageError('clean needs an age, such as "30d". With "0s" it deletes everything.')
        is_inside = bool(locations.enclosing_jobs()) and not self.address.is_remote
        request = requests.Clean(
            older_than=seconds, any_user=any_user, from_a_job=is_inside, dry_run=dry_run
        )
        cleaned = self.connect().ask(request, requests.Cleaned)
        if not dry_run:
            with forks.no_fork:
                from metewand_daemon.client.sides.builds import Builds

            Builds(self.address.state_dir).remove_unused(time.time() - seconds)
        return cleaned

    def store_size(self) -> int:
        """Gives the bytes that the stored jobs and their content take on disk."""
        return self.connect().ask(requests.GetStoreSize(), int)

    def stop_daemon(self, any_user: bool = False) -> None:
        """Stops the daemon, and returns once it is gone. Interrupting others needs `any_user`."""
        stopping.stop(self.connect(for_work=False), any_user=any_user)
