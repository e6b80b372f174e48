import io
import logging
from concurrent.futures import ProcessPoolExecutor, as_completed

from tqdm import tqdm

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
log = logging.getLogger("resize")


def resize(width):
    log.info("resizing to %d", width)
    if width > 600:
        log.warning("%d is larger than the original", width)
    print(f"wrote {width}.png", flush=True)
    return width * 3 // 4


if __name__ == "__main__":
    with ProcessPoolExecutor(max_workers=1) as pool:
        futures = [pool.submit(resize, width) for width in (160, 320, 640)]
        bar = tqdm(as_completed(futures), total=len(futures), file=io.StringIO())
        heights = sorted(future.result() for future in bar)
    log.info("%d done: %s", bar.n, heights)
