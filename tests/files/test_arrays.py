import io
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

from clef_cli.files.arrays import open_matrices
from clef_cli.files.tensors import widen
from tests.support.running import assert_logits, assert_mentions
from tests.support.workloads import bfloat16_bits

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def saved(array, save=np.save, **named):
    file = io.BytesIO()
    save(file, **named) if named else save(file, array)
    return file.getvalue()


def header_only(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def zipped(name, data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return file.getvalue()


SAME = {
    "float64": (lambda h: saved(h.astype(np.float64)), []),
    "V2": (lambda h: saved(bfloat16_bits(h).view("V2")), []),
    "int16 bits": (lambda h: saved(bfloat16_bits(h).view(np.int16)), ["--hidden-dtype", "bfloat16"]),
    "big-endian uint16 bits": (lambda h: saved(bfloat16_bits(h).astype(">u2")), ["--hidden-dtype", "bfloat16"]),
    "float16 bits": (lambda h: saved(h.astype(np.float16).view(np.int16)), ["--hidden-dtype", "float16"]),
    "Fortran order": (lambda h: saved(np.asfortranarray(h)), []),
    "big-endian": (lambda h: saved(h.astype(">f4")), []),
    "big-endian float16": (lambda h: saved(h.astype(">f2")), []),
    "a batch of one": (lambda h: saved(np.asfortranarray(h[None])), []),
    "npz": (lambda h: saved(None, np.savez, other=h[:3], hidden=h), []),
    "compressed npz": (lambda h: saved(None, np.savez_compressed, hidden=np.asfortranarray(h)), []),
}

REFUSED = {
    "empty": (lambda h: b"", "is empty"),
    "cut short": (lambda h: saved(h)[:-4], "cut short"),
    "cut in its header": (lambda h: saved(h)[:40], "damaged or cut-off"),
    "a broken header": (lambda h: saved(h).replace(b"}", b"(", 1), "damaged"),
    "a pickle": (pickle.dumps, "a pickle"),
    "a PyTorch file": (lambda h: zipped("archive/data.pkl", b""), "PyTorch pickle"),
    "objects": (lambda h: saved(h.astype(object)), "pickled Python objects"),
    "integers": (lambda h: saved(h.astype(np.int32)), "integers (int32)"),
    "half-size integers": (lambda h: saved(h.astype(np.int16)), "--hidden-dtype"),
    "complex numbers": (lambda h: saved(h.astype(np.complex64)), "complex64"),
    "a Git LFS pointer": (lambda h: LFS_POINTER, "Git LFS pointer"),
    "text": (lambda h: b"1.0,2.0\n", "not an .npy"),
    "a batch of two": (lambda h: saved(np.stack([h, h])), "[1, rows, width]"),
    "beyond float32": (lambda h: saved(h.astype(np.float64) * 1e200), "too large for float32"),
    "inf in float16": (lambda h: saved(np.where(h > 50, np.inf, h).astype(np.float16)), "inf"),
    "an npz without hidden": (lambda h: saved(h, np.savez), "no array named 'hidden'"),
    "a cut-off npz": (lambda h: saved(None, np.savez, hidden=h)[:-30], "damaged or cut-off"),
    "an npz with damaged values": (
        lambda h: (data := saved(None, np.savez, hidden=h))[:9000] + bytes(64) + data[9064:],
        "CRC",
    ),
    "a huge claim": (lambda h: header_only((10**12, 48)), "cut short"),
    "a huge compressed claim": (lambda h: zipped("hidden.npy", header_only((10**12, 48))), "cut short"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_states_give_the_same_logits(case, form):
    write, flags = SAME[form]
    case.states.write_bytes(write(case.hidden))
    assert_logits(case.score(*flags), case.expected)


def test_float16_is_widened_before_any_arithmetic(case):
    half = case.hidden.astype(np.float16)
    half[3, :4] = 300.0, 65504, -6e-8, -0.0
    predictions = []
    for array in (half, half.astype(np.float32)):
        np.save(case.states, array)
        predictions.append(case.score())
    assert predictions[0] == predictions[1]


def test_every_float16_widens_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    for values in (every[np.isfinite(every)], every[~np.isnan(every)]):
        assert widen(values, np.empty(len(values), np.float32)).tobytes() == values.astype(np.float32).tobytes()


@pytest.mark.parametrize("form", REFUSED)
def test_a_bad_file_is_named_for_what_it_is(case, form):
    write, message = REFUSED[form]
    case.states.write_bytes(write(case.hidden))
    assert_mentions(case.refusal(), "states.npy", "ticket-0000", message)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_as_states_does_not_hang(case):
    case.states.unlink()
    os.mkfifo(case.states)
    assert "states.npy" in case.refusal()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.record.update(input_ids=[1] * 262_145), "limit of 262,144 tokens"),
        (lambda c: c.record.update(input_ids=[1] * 20_000_000), "20,000,000 tokens is over the limit"),
        (lambda c: c.record.update(questions=[{}] * 1025), "limit of 1,024 questions"),
        (lambda c: c.record["questions"][0].update(option_spans=[[0, 1]] * 16_385), "limit of 16,384 options"),
        (lambda c: c.record.update(note="x" * (64 << 20)), "limit of 64 MiB"),
        (
            lambda c: c.states.write_bytes(saved(None, np.savez_compressed, hidden=np.zeros((300_000, 48), "f2"))),
            "262,144",
        ),
    ],
)
def test_limits_are_refused_by_name_under_a_memory_cap(case, change, message):
    resource = pytest.importorskip("resource")
    change(case)
    assert message in case.refusal(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_is_read_in_blocks_in_any_order_and_never_held_whole(tmp_path, save):
    states = np.arange(1 << 22, dtype=np.float32).reshape(-1, 64) % 251
    save(tmp_path / "big.npz", hidden=states)
    matrix, block = open_matrices(tmp_path / "big.npz", ("hidden",))["hidden"], np.empty((4096, 64), np.float32)
    tracemalloc.start()
    for start in 4096 * np.array([1, 0, 3, 2, *range(4, 16)]):
        matrix.copy_to(block, start)
        assert np.array_equal(block, states[start : start + 4096])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < states.nbytes / 4
