"""The implementations. Each call is timed whole."""

import bz2
import lzma
import zlib


def with_zlib(text, context):
    return {"format": "zlib", "compressed": zlib.compress(text, context.parameters["level"])}


def with_bz2(text, context):
    return {"format": "bz2", "compressed": bz2.compress(text)}


def with_lzma(text, context):
    return {"format": "lzma", "compressed": lzma.compress(text)}
