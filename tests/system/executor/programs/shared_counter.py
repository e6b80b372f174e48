import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def share(*objects):
    global counter, events
    counter, events = objects


def work(n, seen):
    with counter.get_lock():
        counter.value += n
    events.put(f"did {n}")
    seen[n] = n * n


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    shared = context.Value("i", 0), context.Queue()
    with context.Manager() as manager:
        seen = manager.dict()
        with ProcessPoolExecutor(2, context, share, shared) as pool:
            list(pool.map(work, range(4), [seen] * 4))
        print(shared[0].value, sorted(shared[1].get() for _ in range(4)), sorted(seen.items()))
