"""The rounds of `time`, against a store and a clock of the test's own."""

import itertools
from collections import Counter

import pytest

from metewand_daemon.dispatch.batches import Announce, Bookmark, Commit, Publish
from metewand_daemon.dispatch.command_rounds import CommandRounds
from metewand_daemon.dispatch.lanes import StepResult, Work
from metewand_daemon.dispatch.rounds import Choose
from metewand_daemon.planning.builtin import commands_manifest
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.plan import make_plan


class Daemon:
    def __init__(self, commands, runs, seconds_each, sure_at=None):
        named = {f"c{number}": (["true"], []) for number in range(commands)}
        self._lineups = lineups_of(make_plan(commands_manifest([named], False, runs, 1)), None)
        self._seconds_each, self._sure_at = seconds_each, sure_at
        self.batches, self.actions, self.slots = [], Counter(), []

    def run(self, dies_at=None):
        """Goes on from what is stored. False if it is killed before the end."""
        instances = {self._lineups[0].candidates[0].dataset_configuration: "data"}
        machine = CommandRounds(self._lineups, instances, describe, Bookmark(len(self.slots)), 8)
        last_round = self.slots[-1].measurement_index if self.slots else 0
        rules, answer = machine.run(last_round, {it.id for it in self.slots}), None
        for _ in range(dies_at) if dies_at else itertools.count():
            try:
                answer = self._answer(rules.send(answer))
            except StopIteration as end:
                return end.value
        return False

    def _answer(self, instruction):
        match instruction:
            case Choose(lineup, index):
                return {it.id for it in lineup.candidates if index < self._sure_at}
            case Announce(batch):
                assert batch.position == len(self.slots)
            case Commit(batch, outcomes):
                assert len(outcomes) == len(batch.works)
                self.batches.append(len(batch.works))
                self.slots += [it.slot for it in batch.works]
            case Publish(batch):
                return len(batch.works) * self._seconds_each
            case [step]:
                self.actions[step.action] += 1
                return [StepResult(process="launcher")]
        return True


def describe(experiment, slot):
    return Work(experiment, slot, None, False, is_command=True, is_warmed_once=True)


@pytest.mark.parametrize(
    ("commands", "runs", "seconds_each", "batches"),
    [
        (2, 27, 0.012, [2, 2, 4, 8, 16, 16, 4, 2]),
        (2, 3, 1.0, [2, 2, 2]),
        (10, 2, 1.0, [8, 2, 8, 2]),
        (2, None, 0.001, [2, 2, 4, 8, 16, 32]),
    ],
)
def test_only_quick_rounds_share_a_batch(commands, runs, seconds_each, batches):
    daemon = Daemon(commands, runs, seconds_each, sure_at=32)
    assert daemon.run() and daemon.batches == batches
    assert (daemon.actions["start"], daemon.actions["warm_up"]) == (1, commands)


def test_batches_and_crashes_change_neither_the_slots_nor_their_order():
    slow, quick = Daemon(10, 12, 1.0), Daemon(10, 12, 0.001)
    assert slow.run() and any(quick.run(dies_at) for dies_at in itertools.count(7, 9))
    assert [it.id for it in quick.slots] == [it.id for it in slow.slots]
    assert len({it.id for it in slow.slots}) == 120
