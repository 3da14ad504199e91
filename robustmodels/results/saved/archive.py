"""The file: a zip of one JSON record, its arrays as .npy, and a manifest of their checksums."""

import datetime
import hashlib
import io
import json
import math
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

FORMAT, VERSION = "robustmodels", 1
MANIFEST, RECORD = "manifest.json", "fit.json"
# A time zone by its name or its offset. pandas would read one that starts "dateutil/" as a path.
ZONE = r"(?!dateutil)\w[\w/+:-]*"

Record = dict[str, Any]


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    if zone is not None and not re.fullmatch(ZONE, zone):
        raise ValueError(f"{zone!r} is not a time zone")
    return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)


def _zone(value: datetime.datetime) -> str | None:
    return str(value.tzinfo) if value.tzinfo and re.fullmatch(ZONE, str(value.tzinfo)) else None


# What JSON lacks is written {"$": [tag, *parts]}. By tag: the type, its parts, and their reader.
TAGS: dict[str, tuple[Any, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "float": (float, lambda v: [repr(v)], float),
    "missing": (type(pd.NA), lambda v: [], lambda: pd.NA),
    "missing time": (type(pd.NaT), lambda v: [], lambda: pd.NaT),
    "tuple": (tuple, list, lambda *parts: parts),
    "timestamp": (datetime.datetime, lambda v: [v.isoformat(), _zone(v)], _timestamp),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda v: [pd.Timedelta(v).value], pd.Timedelta),
    "period": (pd.Period, lambda v: [v.start_time.isoformat(), v.freqstr], pd.Period),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "uuid": (uuid.UUID, lambda v: [str(v)], uuid.UUID),
}
ARRAY_TYPES = {"f": "<f8", "i": "<i8", "u": "<u8", "b": "|b1"}


def pack(record: Record) -> bytes:
    """Return the bytes of a file, which are the same whenever the record is."""
    members: dict[str, bytes] = {}
    members[RECORD] = json.dumps(_encoded(record, members), indent=1, allow_nan=False).encode()
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "sha256": digests}, indent=1)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in ({MANIFEST: manifest.encode()} | members).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return output.getvalue()


def unpack(content: bytes) -> Record:
    """Return the record in the bytes of a file, once its version and checksums have passed."""
    if not content.startswith(b"PK"):
        raise ValueError("it was not written by save()" if content else "it is empty")
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise ValueError("it is truncated")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in archive.namelist() else None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise ValueError("it was not written by save()")
        if (version := manifest["version"]) not in range(1, VERSION + 1):
            raise ValueError(
                f"it has version {version!r} of the format, and this release reads up to version "
                f"{VERSION}; upgrade robustmodels"
            )
        members = {name: archive.read(name) for name in manifest["sha256"]}
    for name, digest in manifest["sha256"].items():
        if hashlib.sha256(members[name]).hexdigest() != digest:
            raise ValueError(f"its {name} has been altered since it was saved")
    return json.loads(members[RECORD], object_hook=lambda item: _decoded(item, members))


def replace_file(path: Path, content: bytes) -> None:
    """Write beside `path` and then rename, so that a failure leaves an older file whole."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot save to {str(path)!r}, which is not a file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no directory {str(path.parent)!r} to save in")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _encoded(value: Any, members: dict[str, bytes]) -> Any:
    """Return a value as JSON has it, and add its arrays to `members`."""
    if isinstance(value, np.ndarray):
        output, name = io.BytesIO(), f"arrays/{len(members)}.npy"
        np.save(output, value.astype(ARRAY_TYPES[value.dtype.kind], order="C"), allow_pickle=False)
        members[name] = output.getvalue()
        return {"$": ["array", name]}
    if isinstance(value, np.generic):
        value = pd.Index([value])[0] if value.dtype.kind in "mM" else value.item()
    if isinstance(value, dict):
        return {key: _encoded(item, members) for key, item in value.items()}
    if isinstance(value, list):
        return [_encoded(item, members) for item in value]
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    for tag, (kind, parts, _) in TAGS.items():
        if isinstance(value, kind):
            return {"$": [tag, *_encoded(parts(value), members)]}
    raise ValueError(
        f"the label {value!r} is of the type {type(value).__name__}, which has no stored form; "
        "use text, numbers or dates"
    )


def _decoded(item: Record, members: dict[str, bytes]) -> Any:
    if "$" not in item:
        return item
    tag, *parts = item["$"]
    if tag != "array":
        return TAGS[tag][2](*parts)
    array = np.lib.format.read_array(io.BytesIO(members[parts[0]]), allow_pickle=False)
    if array.dtype.str not in ARRAY_TYPES.values():
        raise ValueError(f"its {parts[0]} does not hold plain numbers")
    return array
