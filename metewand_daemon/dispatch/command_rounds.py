"""Paired order for the commands of `time`, where one worker launches them all.

A commit costs as much as a quick command does, so quick rounds share a batch. Their number is a
power of two that divides the first one's index, and so batches end where the stopping rule looks.
"""

from collections.abc import Container

from metewand_daemon.dispatch.batches import Announce, Batch, Commit, Publish
from metewand_daemon.dispatch.lanes import Lane, Work
from metewand_daemon.dispatch.rounds import Rounds, Rules, alone
from metewand_daemon.planning.limits import MAX_MEASURED_SLOTS

BATCH_SECONDS = 0.25  # which is about the most that a stop loses, beyond one round


class CommandRounds(Rounds):
    """Measures one lineup. `Publish` is answered with the seconds that its batch took."""

    def run(self, first_round: int, measured: Container[str]) -> Rules[bool]:
        (lineup,), lane = self._open, Lane(0)
        last = lineup.experiment.measurement_repetitions
        index, fitting, is_complete = first_round, 1, True
        while is_complete and (wanted := (yield from self._wanted(lineup, index))):
            room = (MAX_MEASURED_SLOTS - self._position) // len(lineup.candidates)
            count = _aligned(index, min(fitting, room if last == "auto" else last - index))
            works = [
                work
                for round_index in range(index, index + count)
                for work in self._works(lineup, round_index, wanted)
                if work.slot.id not in measured
            ]
            size, seconds = self._most_alive * count, 0.0
            for start in range(0, len(works), size):
                is_complete, took = yield from self._launch(lane, works[start : start + size])
                seconds += took
                if not is_complete:
                    break
            index += count
            fitting = int(BATCH_SECONDS * count / seconds) if seconds else 1
        if self._position > self._bookmark.position:
            yield from alone(lane.retire())
        return is_complete

    def _launch(self, lane: Lane, works: list[Work]) -> Rules[tuple[bool, float]]:
        """Runs a batch. Gives whether the client is still there, and how long it took."""
        index, position = works[0].slot.measurement_index, self._position
        retry_index = self._bookmark.retry_index_at(position)
        batch = Batch(index, position, works, retry_index, [lane.index] * len(works))
        if not (yield Announce(batch)):
            return False, 0.0
        if not (outcomes := self._bookmark.gives_up(batch)):
            for work in works:
                outcomes.append((yield from alone(lane.attempt(work))))
        has_client: bool = yield Commit(batch, outcomes)
        self._position += len(works)
        return has_client, (yield Publish(batch))


def _aligned(index: int, most: int) -> int:
    """Gives the largest power of two that divides `index` and is at most `most`, or else 1."""
    return min(index & -index, 1 << max(most, 1).bit_length() - 1) or 1
