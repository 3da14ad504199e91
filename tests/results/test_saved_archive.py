"""A faulty file gets a clear error, and a failed save leaves an older file whole."""

import hashlib
import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from saved_sample import FILES

import robustmodels as rm
from robustmodels.results.saved.archive import VERSION, pack, unpack

SOURCE = FILES / "version_1" / "linear.zip"


@pytest.fixture
def refuses(tmp_path):
    def check(content, cause):
        (tmp_path / "fit.zip").write_bytes(content)
        with pytest.raises(ValueError, match=f"cannot load '.*fit.zip': .*{cause}"):
            rm.load(tmp_path / "fit.zip")

    return check


def members():
    with zipfile.ZipFile(SOURCE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(contents):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return output.getvalue()


def test_the_file_is_plain_json_and_arrays():
    contents = members()
    record = json.loads(contents["fit.json"], parse_constant=pytest.fail)
    name = record["coefficients"]["values"]["$"][1]
    assert np.load(io.BytesIO(contents[name])).tolist() == rm.load(SOURCE).params.tolist()


def test_foreign_files(refuses):
    refuses(b"", "it is empty")
    for content in [
        b"a,b\n1,2\n",
        pickle.dumps({}),
        zipped({"a": ""}),
        zipped({"manifest.json": "[]"}),
    ]:
        refuses(content, "not written by save")


def test_truncated_files(refuses):
    content = SOURCE.read_bytes()
    for length in [2, 100, len(content) // 2, len(content) - 1]:
        refuses(content[:length], "truncated")


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    content, expected = SOURCE.read_bytes(), pack(unpack(SOURCE.read_bytes()))
    for at in range(0, len(content), 53):
        (tmp_path / "fit.zip").write_bytes(
            content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        )
        try:
            assert pack(rm.load(tmp_path / "fit.zip")._record) == expected
        except ValueError as error:
            assert "cannot load" in str(error)


def test_edited_files(refuses):
    contents = members()
    edited = contents["fit.json"].replace(b'"eps": 0.2', b'"eps": 0.1')
    refuses(zipped(contents | {"fit.json": edited}), "fit.json has been altered")
    del contents["arrays/0.npy"]
    refuses(zipped(contents), "damaged.*arrays/0.npy")


def test_newer_files(refuses):
    manifest = json.dumps({"format": "robustmodels", "version": VERSION + 1})
    refuses(zipped({"manifest.json": manifest}), f"version {VERSION + 1} .*upgrade")
    refuses(pack({"kind": "future"}), "the kind 'future'; upgrade")


def test_records_with_a_part_missing_or_misshapen(refuses):
    for key in ["weights", "design", "outliers", "summary", "statistics", "aliased"]:
        record = unpack(SOURCE.read_bytes())
        del record[key]
        refuses(pack(record), f"damaged.*{key}")
    record = unpack(SOURCE.read_bytes())
    record["coefficients"]["values"] = np.zeros(2)
    refuses(pack(record), "'values' does not have the shape")


def test_an_array_of_pickled_objects_is_not_unpickled(refuses):
    contents, output = members(), io.BytesIO()
    np.save(output, np.array([{}]), allow_pickle=True)
    manifest = json.loads(contents["manifest.json"])
    manifest["sha256"]["arrays/0.npy"] = hashlib.sha256(output.getvalue()).hexdigest()
    changed = {"arrays/0.npy": output.getvalue(), "manifest.json": json.dumps(manifest)}
    refuses(zipped(contents | changed), "Object arrays cannot be loaded")


def test_a_failed_save_leaves_the_older_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    (path := tmp_path / "fit.zip").write_bytes(b"older")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        rm.load(SOURCE).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"older"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_saving_over_a_file_keeps_its_links_and_permissions(tmp_path):
    (path := tmp_path / "fit.zip").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    rm.load(SOURCE).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, rm.load(path).nobs) == (
        True,
        0o600,
        400,
    )


def test_paths_that_cannot_be_saved_to(tmp_path):
    with pytest.raises(ValueError, match="not a file"):
        rm.load(SOURCE).save(tmp_path)
    with pytest.raises(FileNotFoundError, match="no directory"):
        rm.load(SOURCE).save(tmp_path / "absent" / "fit.zip")
