from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent


def shout(path):
    (HERE / f"{path.stem}.loud").write_text(path.read_text().upper())
    return sorted(each.name for each in HERE.glob("*.quiet"))


if __name__ == "__main__":
    for word in ("hello", "goodbye"):
        (HERE / f"{word}.quiet").write_text(word)
    with ProcessPoolExecutor(2) as pool:
        print(list(pool.map(shout, HERE.glob("*.quiet"))))
    print(sorted(path.read_text() for path in HERE.glob("*.loud")))
