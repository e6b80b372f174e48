from collections import Counter

from . import STOP_WORDS


def count(line):
    return Counter(word for word in line.split() if word not in STOP_WORDS)
