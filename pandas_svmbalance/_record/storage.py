"""The record as one JSON string in the matched frame's `attrs`, with its version and checksum."""

import json
import operator
import zlib

from .._core.errors import RecordError
from .migrations import MIGRATIONS
from .record import Record
from .schema import MATCH, VERSION, Json

KEY = "svmbal"


def dumps(record: Record) -> str:
    text = _text(MATCH.write(record))
    return f'{{"version":{VERSION},"checksum":{zlib.crc32(text.encode())},"match":{text}}}'


def loads(text: str) -> Record:
    try:
        stored = json.loads(text)
        if (version := operator.index(stored["version"])) <= VERSION:
            match = stored["match"]
            if not match or zlib.crc32(_text(match).encode()) != stored["checksum"]:
                raise ValueError
            for earlier in range(version, VERSION):
                match = MIGRATIONS[earlier](match)
            return MATCH.read(match)
    except TypeError, ValueError, KeyError, AttributeError, RecursionError:
        raise RecordError(
            f"The match record in attrs[{KEY!r}] is damaged. Match the original data again."
        ) from None
    raise RecordError(
        f"The match record has format version {version}, and this release reads up to version "
        f"{VERSION}. Upgrade pandas-svmbalance to a newer release."
    )


def _text(match: Json) -> str:
    return json.dumps(match, separators=(",", ":"), allow_nan=False)
