"""Prints all that the documented client tells of each job. Both versions run this."""

import hashlib
import json

import msgspec

from metewand_daemon import Client


def outcome(job):
    try:
        return hashlib.sha256(repr(job.result()).encode()).hexdigest()
    except Exception as error:
        return type(error).__name__


def describe(job):
    info = job.info()
    facts = {"info": msgspec.to_builtins(info) | {"waiting_for": None}}
    facts["output"] = [[piece.slot, piece.data.decode()] for piece in job.output()]
    if info.state != "queued":
        facts["events"] = list(job.events())
        facts["outcome"] = None if info.kind == "run" else outcome(job)
    if info.kind == "run":
        facts["attempts"] = list(job.attempts())
        facts["records"] = [json.loads(record) for record in job.records()]
    return msgspec.to_builtins(facts)


with Client() as farm:
    print(json.dumps({info.job: describe(farm.job(info.job)) for info in farm.jobs()}))
