"""Makes a small repository with asv benchmarks, in which one commit did harm and one did good.

python examples/find_a_slowdown/make_repository.py DIRECTORY
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

LIBRARY = '''"""Counts the words of a text."""

STOP_WORDS = frozenset(f"stop{number}" for number in range(300))


def words_of(text):
    return text.lower().split()


def is_stop_word(word):
    return word in STOP_WORDS


def count_words(text):
    counts = {}
    for word in words_of(text):
        if not is_stop_word(word):
            counts[word] = counts.get(word, 0) + 1
    return counts


def longest_word(text):
    longest = ""
    for word in sorted(words_of(text)):
        longest = max(longest, word, key=len)
    return longest
'''

BENCHMARKS = """import wordcount

TEXT = " ".join(f"word{number * 7919 % 500}" for number in range(2000))


def time_count_words():
    wordcount.count_words(TEXT)


def time_longest_word():
    wordcount.longest_word(TEXT)
"""

# Each commit's subject, and the text that it replaces in the library.
COMMITS = [
    ("Say what is left out", "words of a text.", "words of a text, but for stop words."),
    ("Describe a word", "(text):\n", '(text):\n    """Words end at white space."""\n'),
    ("Keep the stop words in order", "frozenset(", "sorted("),
    ("Add a version", "\n\nSTOP_WORDS", '\n\nVERSION = "1.1"\nSTOP_WORDS'),
    (
        "Find the longest word in one pass",
        LIBRARY[LIBRARY.index('    longest = ""') :],
        '    return max(words_of(text), key=len, default="")\n',
    ),
    ("Release 1.2", '"1.1"', '"1.2"'),
]


def git(*words):
    identity = "-c", "user.name=Example", "-c", "user.email=example@example.invalid"
    own_settings = {"GIT_CONFIG_GLOBAL": os.devnull}  # no signing, and no hooks
    # So that the commits have the same hashes everywhere.
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2025-01-01T12:00:00+00:00")
    subprocess.run(["git", *identity, *words], check=True, env=os.environ | own_settings | dates)


def enter_new_repository(directory):
    Path(directory).mkdir(exist_ok=True)
    if any(Path(directory).iterdir()):
        sys.exit(f"{directory} is not empty. Name a new directory.")
    os.chdir(directory)
    library = Path("wordcount.py")
    library.write_text(LIBRARY)
    Path("benchmarks").mkdir()
    Path("benchmarks/counting.py").write_text(BENCHMARKS)
    git("init", "--quiet", "--initial-branch=main")
    git("add", ".")
    git("commit", "--quiet", "--message", "Count words")
    git("tag", "v1.0")
    for subject, old, new in COMMITS:
        library.write_text(library.read_text().replace(old, new, 1))
        git("commit", "--quiet", "--all", "--message", subject)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory")
    enter_new_repository(parser.parse_args().directory)
