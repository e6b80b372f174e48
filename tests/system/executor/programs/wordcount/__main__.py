from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from .counting import count

if __name__ == "__main__":
    lines = ["the cat saw a dog", "the dog saw the bird", "a bird flew"] * 20
    with ProcessPoolExecutor() as pool:
        print(sum(pool.map(count, lines, chunksize=8), Counter()).most_common())
