import asyncio
import hashlib
from concurrent.futures import ProcessPoolExecutor


def stretch(password):
    return hashlib.pbkdf2_hmac("sha256", password.encode(), b"salt", 1000).hex()[:16]


async def main():
    loop = asyncio.get_running_loop()
    with ProcessPoolExecutor(max_workers=2) as pool:
        calls = [loop.run_in_executor(pool, stretch, word) for word in ("one", "two", None)]
        print(await asyncio.gather(*calls, return_exceptions=True))


if __name__ == "__main__":
    asyncio.run(main())
