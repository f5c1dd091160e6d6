"""Timing a process, and describing the machine."""

import compileall
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

CLEF = [str(Path(sys.executable).with_name("clef"))]
PEER = [sys.executable, "-m", "tests.support.peers"]
ONNX_PEER = [sys.executable, "-m", "tests.support.onnx_peer"]
LAST_RELEASE = "3ddbb02"  # 0.2.0

# A child's peak memory starts from its parent's, so a bare interpreter starts the command and measures it.
_MEASURE = """
import os, sys, time
if sys.argv[2]: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:int(sys.argv[2])])
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[3], sys.argv[3:], os.environ), 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {usage.ru_maxrss / 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    output: bytes


def timed(command, *, repeats=1, cores=None, before=lambda: None):
    """The fastest of some runs."""
    timings = []
    for _ in range(repeats):
        before()
        with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryFile() as output:
            measured = [sys.executable, "-S", "-c", _MEASURE, figures.name, str(cores or ""), *map(str, command)]
            subprocess.run(measured, stdout=output, check=True)
            output.seek(0)
            timings.append(Timing(*map(float, figures.read().split()), output.read()))
    return min(timings)


def last_release(data):
    """The command of clef 0.2.0, from this clone's history."""

    def export(folder):
        archive = subprocess.run(["git", "archive", LAST_RELEASE, "clef_cli"], capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        compileall.compile_dir(folder, quiet=1)

    return ["/usr/bin/env", f"PYTHONPATH={once(data / LAST_RELEASE, export).absolute()}", *CLEF]


def has_bfloat16():
    """Whether the processor has bfloat16 instructions. Without them PyTorch emulates it, and is no peer."""
    return bool({"avx512_bf16", "amx_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()))


def peak_rate():
    """The best rate of a large float32 product, in FLOP/s."""
    a, b = np.random.default_rng(0).standard_normal((2, 4096, 4096), np.float32)
    out, times = np.empty_like(a), []
    for _ in range(6):
        start = time.perf_counter()
        np.matmul(a, b, out=out)
        times.append(time.perf_counter() - start)
    return 2 * len(a) ** 3 / min(times)


def drop_from_cache(folder):
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def machine():
    info = dict(map(str.strip, line.split(":", 1)) for line in Path("/proc/cpuinfo").read_text().splitlines() if line)
    processor = f"{info.get('model name', platform.machine())} (family {info.get('cpu family', 'unknown')})"
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    kernel = f"{blas['internal_api']} {blas['version']}, kernel {blas.get('architecture')}"
    return f"{processor}, {len(os.sched_getaffinity(0))} cores; NumPy {np.__version__}, {kernel}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(":--", *["--:"] * (len(cells) - 1))


def once(folder, write):
    """Write a workload, unless an earlier run has."""
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(folder)
        (folder / "complete").touch()
        os.sync()  # so that writing it back does not compete with what is timed
    return folder
