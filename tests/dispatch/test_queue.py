import random

from metewand_daemon.dispatch.queue import JobQueue, Place

POOLS = ("a", "b")


def add(queue, pool, priority=0):
    queue.add(job := Place(pool, priority))
    return job


def test_a_waiting_job_knows_what_it_waits_for():
    queue = JobQueue(POOLS)
    ahead, run, behind = add(queue, "a"), add(queue, None), add(queue, "b")
    assert [queue.blocker_of(job) for job in (ahead, run, behind)] == [None, ahead, run]
    queue.start(ahead)
    assert queue.blocker_of(run) is ahead
    queue.remove(ahead)
    assert queue.blocker_of(run) is None


def test_a_job_that_is_tried_again_keeps_its_turn():
    queue = JobQueue(POOLS)
    first, run = add(queue, "a"), add(queue, None)
    queue.start(first)
    queue.remove(first)
    queue.add_in_place_of(again := Place("a", 0), first)
    assert list(queue) == [again, run]


def test_the_queue_agrees_with_a_plain_sorted_list():
    for seed in range(200):
        rng, queue = random.Random(seed), JobQueue(POOLS)
        order, waiting, running = {}, [], []
        for step in range(80):
            startable = [*filter(None, [*map(queue.next_in, POOLS), queue.next_exclusive()])]
            assert set(startable) == set(may_start(waiting, running, queue.paused)), seed
            match rng.choice(["add", "add", "start", "start", "end", "put back", "pause"]):
                case "add":
                    waiting.append(add(queue, rng.choice([*POOLS * 3, None]), rng.randint(-1, 1)))
                    order[waiting[-1]] = -waiting[-1].priority, step
                case "start" if startable:
                    queue.start(job := rng.choice(startable))
                    waiting.remove(job)
                    running.append(job)
                case "end" if waiting or running:
                    queue.remove(job := rng.choice(running or waiting))
                    (running or waiting).remove(job)
                case "put back" if running:
                    queue.put_back(job := rng.choice(running))
                    running.remove(job)
                    waiting.append(job)
                case "pause":
                    queue.paused = rng.random() < 0.2
            waiting.sort(key=order.get)
            assert list(queue) == waiting and queue.length == len(waiting), seed


def may_start(waiting, running, paused):
    if paused or any(job.pool is None for job in running):
        return
    for place, job in enumerate(waiting):
        if job.pool is None:
            if place == 0 and not running:
                yield job
            return
        if all(other.pool != job.pool for other in waiting[:place]):
            yield job
