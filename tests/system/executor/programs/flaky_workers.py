import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

served = 0


def serve(_):
    global served
    served += 1
    return served


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=2) as pool:
        print([pool.submit(serve, n).result() for n in range(5)])
    try:
        with ProcessPoolExecutor(1) as pool:
            pool.submit(os._exit, 3).result()
    except BrokenProcessPool:
        print("a worker died")
