"""An accent may be one character (NFC) or two (NFD), by the system that typed it."""

import json
from unicodedata import normalize

import pytest

from metewand_daemon.errors import ManifestError
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.plan import make_plan
from tests.planning.manifests import TEXT, document, edited, read

NAMES = {"search": "sûr", "words": "wörter", "find": "trouvé", "scan": "écran", "main": "é"}


def nfd(text):
    return normalize("NFD", text)


def accented():
    case = "    reference-cases: [{dataset: words, result: {places: []}}]\n"
    text = edited("implementations:\n  scan", f"{case}implementations:\n  scan")
    for plain, name in NAMES.items():
        text = text.replace(plain, name)
    return text.replace("bench.py:écran", "bench.py:scan")


def test_names_have_the_same_identities_in_either_spelling(tmp_path):
    text = accented()
    plan = make_plan(read(tmp_path, text), ["é"])
    assert make_plan(read(tmp_path, nfd(text)), [nfd("é")]) == plan
    assert make_plan(read(tmp_path, text.replace("wörter", nfd("wörter"), 1))) == plan


def test_what_reaches_code_or_the_file_system_stays_as_written(tmp_path):
    name = nfd("é")
    (tmp_path / f"{name}.py").touch()
    entry = f"{name}.py:scan, parameters: {{{name}: {{type: string, grid: [é, {name}]}}}}"
    scan = read(tmp_path, edited("bench.py:scan", entry)).implementations["scan"]
    assert (scan.function, scan.parameters[name]["grid"]) == (f"{name}.py:scan", ["é", name])


def test_a_stored_manifest_keeps_its_spelling():
    stored = json.dumps(document({"main.name": nfd("é")})).encode()
    [experiment] = make_plan(decode_manifest(stored), [nfd("é")]).experiments
    assert experiment.name == nfd("é")


def test_two_spellings_of_one_name_are_refused(tmp_path):
    twice = TEXT.replace("  quiet:\n", f"  é: {{}}\n  {nfd('é')}: {{}}\n  quiet:\n")
    with pytest.raises(ManifestError, match=r"yaml:23: .* two Unicode spellings"):
        read(tmp_path, twice)
