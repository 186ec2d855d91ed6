"""The file itself: the one that version 1 wrote, a fresh process, and every kind of bad file."""

import collections
import gzip
import hashlib
import json
import os
import pickle
import re
import struct
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import tracefn

VERSION_1 = Path(__file__).parents[1] / "released" / "version_1.tracefn"
GOOD = VERSION_1.read_bytes()
HEADER = struct.Struct("<12sIQQ32s")


def taken_apart(contents):
    """Follows the format's documentation, not the library's reader."""
    _, _, manifest_bytes, _, _ = HEADER.unpack_from(contents)
    end = HEADER.size + manifest_bytes
    return json.loads(contents[HEADER.size : end]), contents[end:]


def put_together(manifest, data):
    text = json.dumps(manifest).encode()
    digest = hashlib.sha256(text + data).digest()
    return HEADER.pack(GOOD[:12], 1, len(text), len(data), digest) + text + data


def problem_with(path, contents):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=path.name) as caught:
        tracefn.load(path)
    return str(caught.value).removeprefix(str(path))


def test_it_loads_in_a_fresh_process_without_the_source(path):
    Point = collections.namedtuple("Point", "x y")
    offset = tracefn.Variable(1.0)

    @tracefn.function(input_signature=[tracefn.ArraySpec((None,))])
    def locate(x):
        return Point(x.sum() + offset.assign_add(1.0), (x**2).sum())

    tracefn.save(locate, path)
    code = """
import sys, jax, numpy as np, tracefn
events = []
sys.addaudithook(lambda event, _: events.append(event))
locate = tracefn.load(sys.argv[1])
x = np.float32([1, 2])
print(locate(x).x, locate(x).x, jax.grad(lambda x: locate(x).y)(x), "pickle.find_class" in events)
"""
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code, path],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout == "5.0 6.0 [2. 4.] False\n", done.stderr


def test_programs_are_for_every_platform_and_name_no_source_file(path):
    f = tracefn.function(lambda x: jax.lax.map(jax.nn.relu, jax.numpy.sort(x)))
    f(np.ones(2))  # JAX keeps parts of what it lowers for this, with their file names.
    tracefn.save(f, path)
    manifest, data = taken_apart(path.read_bytes())
    offset, length = manifest["function"]["signatures"][0]["traces"][0]["program"]["code"]
    exported = jax.export.deserialize(bytearray(data[offset : offset + length]))
    assert exported.platforms == ("cpu", "cuda", "rocm", "tpu")
    assert not re.search(rb"\.py\b|test_files", path.read_bytes())


def test_a_capture_is_stored_once_for_all_traces(path):
    table = jax.numpy.ones(100_000)
    f = tracefn.function(lambda i: table[i])
    for index in range(3):
        f.get_concrete_function(index)
    tracefn.save({"f": f, "again": f}, path)
    assert table.nbytes < path.stat().st_size < 1.5 * table.nbytes


def test_a_write_that_fails_leaves_the_earlier_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(GOOD)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        tracefn.save(tracefn.function(lambda: 1), path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], GOOD)


def test_a_file_cut_anywhere_is_truncated(path):
    for length in (1, 11, 12, 15, 16, 63, 64, 500, len(GOOD) - 1):
        assert problem_with(path, GOOD[:length]).startswith(" is truncated")


def test_a_changed_byte_anywhere_is_noticed(path):
    for position in (*range(HEADER.size), *range(HEADER.size, len(GOOD), 997)):
        changed = GOOD[:position] + bytes([GOOD[position] ^ 1]) + GOOD[position + 1 :]
        problem = problem_with(path, changed)
        assert position < 32 or "checksum" in problem


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "is empty"),
        (b"x,y\n1,2\n", "is not a file that `tracefn.save` wrote"),
        (pickle.dumps({}), "looks like a pickle"),
        (gzip.compress(GOOD), "unpack it first"),
        (GOOD.replace(b"\r\n", b"\n"), "changed as text"),
        (b"\xef\xbb\xbf" + GOOD, "changed as text"),
        (GOOD + b"\n", "is oversized"),
        (GOOD[:12] + struct.pack("<I", 2), "format version 2, which is newer"),
        (put_together([], b""), "manifest is not valid"),
        (put_together(taken_apart(GOOD)[0], b""), "points outside its data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(path, contents, words):
    assert words in problem_with(path, contents)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
@pytest.mark.parametrize("manifest_bytes", [2, 1 << 39])
def test_a_file_too_large_to_load_is_refused_unread(path, manifest_bytes):
    size = 1 << 42
    path.write_bytes(HEADER.pack(GOOD[:12], 1, manifest_bytes, size - manifest_bytes, b""))
    os.truncate(path, HEADER.size + size)
    try:
        with pytest.raises(ValueError, match="is oversized"):
            tracefn.load(path)
    finally:
        path.unlink()


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="is a folder"):
        tracefn.load(tmp_path)


def test_an_array_that_claims_more_than_it_holds_is_refused(path):
    manifest, data = taken_apart(GOOD)
    manifest["arrays"][0]["shape"] = [10**15]
    assert "does not match its bytes" in problem_with(path, put_together(manifest, data))


def test_programs_that_this_jax_cannot_read_name_the_one_that_can(path):
    manifest, data = taken_apart(GOOD)
    contents = put_together(manifest | {"jax": "9.0"}, data.replace(b"ML\xefR", b"????"))
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=r"Or use JAX 9\.0"):
        tracefn.load(path)["predict"](np.ones((1, 2)))


def test_a_factorisation_runs_in_a_process_that_has_lowered_none(tmp_path):
    f = tracefn.function(lambda x: jax.numpy.linalg.inv(x)[0, 0])
    f(2 * np.eye(2))
    tracefn.save(f, tmp_path / "f")
    script = "import sys, numpy, tracefn; print(tracefn.load(sys.argv[1])(4 * numpy.eye(2)))"
    command = [sys.executable, "-c", script, tmp_path / "f"]
    assert subprocess.check_output(command, text=True) == "0.25\n"
