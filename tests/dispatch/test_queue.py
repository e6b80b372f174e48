import random

from metewand_daemon.dispatch.queue import JobQueue, Place

POOLS = ("a", "b")


def add(queue, pool, priority=0, turn=None):
    queue.add(job := Place(pool, priority), turn)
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


def test_a_turn_keeps_the_machine_until_the_last_job_in_it_is_gone():
    queue = JobQueue(POOLS)
    command, outside = add(queue, None), add(queue, "a", 5)
    queue.start(command)
    queue.paused = queue.holds_tasks = True
    inside, late = add(queue, "a", turn=queue.innermost), add(queue, "a", turn=queue.innermost)
    assert queue.next_in("a") is inside and queue.blocker_of(outside) is command
    queue.start(inside)
    queue.innermost.is_over, queue.paused, queue.holds_tasks = True, False, False
    assert queue.next_in("a") is None
    queue.remove(late)
    queue.remove(command)
    assert queue.has_the_machine is command and queue.next_in("a") is None
    queue.remove(inside)
    assert queue.next_in("a") is outside


def test_the_queue_agrees_with_a_plain_sorted_list():
    for seed in range(200):
        rng, queue = random.Random(seed), JobQueue(POOLS)
        order, waiting, running, turns = {}, [], [], {None: None}
        owners = {}  # of each job's turn
        for step in range(80):
            startable = [*filter(None, [*map(queue.next_in, POOLS), queue.next_exclusive()])]
            owner = next(reversed(turns))
            here = ([it for it in jobs if owners[it] is owner] for jobs in (waiting, running))
            assert set(startable) == set(may_start(*here, queue.paused and not owner)), seed
            match rng.choice(["add", "add", "start", "start", "end", "put back", "pause"]):
                case "add":
                    depth, owner = rng.choice(list(enumerate(turns)))
                    pool = rng.choice([*POOLS, None])
                    waiting.append(job := add(queue, pool, rng.randint(-1, 1), turns[owner]))
                    order[job], owners[job] = (-depth, -job.priority, step), owner
                case "start" if startable:
                    queue.start(job := rng.choice(startable))
                    waiting.remove(job)
                    running.append(job)
                    turns |= {} if job.pool else {job: queue.innermost}
                case "end" if waiting or running:
                    busy = {owners[it] for it in waiting + running}
                    job = rng.choice([it for it in running if it not in busy] or waiting)
                    queue.remove(job)
                    (running if job in running else waiting).remove(job)
                    turns.pop(job, None)
                case "put back" if tasks := [it for it in running if it.pool]:
                    queue.put_back(job := rng.choice(tasks))
                    running.remove(job)
                    waiting.append(job)
                case "pause":
                    queue.paused = rng.random() < 0.2
            waiting.sort(key=order.get)
            assert list(queue) == waiting and queue.length == len(waiting), seed


def may_start(waiting, running, paused):
    if paused:
        return
    for place, job in enumerate(waiting):
        if job.pool is None:
            if place == 0 and not running:
                yield job
            return
        if all(other.pool != job.pool for other in waiting[:place]):
            yield job
