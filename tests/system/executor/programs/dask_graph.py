from concurrent.futures import ProcessPoolExecutor

import dask


def count_primes(below):
    return sum(all(n % d for d in range(2, n)) for n in range(2, below))


if __name__ == "__main__":
    counts = [dask.delayed(count_primes)(below) for below in range(100, 600, 100)]
    with ProcessPoolExecutor(2) as pool:
        print(dask.compute(dask.delayed(sum)(counts), counts, scheduler=pool))
