"""Time clef beside its peers, and print Markdown tables. It needs Linux, and about 25 GB of disk for all parts."""

import argparse
import compileall
from pathlib import Path

import clef_cli
from tests.bench.backbones import backbones
from tests.bench.calibrating import calibration
from tests.bench.evaluation import evaluation
from tests.bench.logs import logs
from tests.bench.scoring import compact, scaling, six, varied
from tests.bench.serving import serving
from tests.bench.shipped import shipped
from tests.bench.timing import machine

PARTS = {
    part.__name__: part
    for part in (six, varied, scaling, compact, shipped, backbones, serving, evaluation, logs, calibration)
}

parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
parser.add_argument("parts", nargs="*", help="; ".join(f"{name}: {part.__doc__}" for name, part in PARTS.items()))
parser.add_argument("--data", type=Path, default=Path("build/bench"), help="where workloads are kept between runs")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--no-peers", action="store_true", help="time clef alone")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"unknown parts: {', '.join(unknown)}")

compileall.compile_dir(Path(clef_cli.__file__).parent, quiet=1)  # as pip does on a plain install
print(machine())
for name in arguments.parts or PARTS:
    PARTS[name](arguments.data, arguments.seed, not arguments.no_peers)
