"""Running the examples of a documentation page.

Every `sh` and `python` block runs, in order, in one folder that holds a copy of sample_data. A `text` block that
directly follows one is its output. A comment before a block can say that it needs torch, or that it is not run.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.running import ROOT, SAMPLE

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"(?:<!-- (needs torch|not run).*-->\n)?```(sh|python)\n((?s:.*?))```\n(?:\n```text\n((?s:.*?))```)?"
)


def run_examples(page, folder, *, with_torch=False):
    shutil.copytree(SAMPLE, folder / "sample_data")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for mark, language, code, output in _BLOCK.findall(page.read_text(encoding="utf-8")):
        if not mark or (with_torch and mark == "needs torch"):
            runner = ["bash", "-euo", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
            done = subprocess.run(
                [*runner, code], cwd=folder, env=env, capture_output=True, encoding="utf-8", timeout=900
            )
            assert done.returncode == 0, f"{code}\n{done.stderr}"
            if output and not output.startswith("Usage:"):
                shown = [line for line in output.splitlines() if line.strip() != "..."]
                assert [line for line in shown if line not in done.stdout.splitlines()] == [], done.stdout
