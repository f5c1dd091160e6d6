import os
import subprocess
import sys
from pathlib import Path

import pytest

import clef_cli
from tests.support.running import CLEF, GOLDEN, ROOT, SAMPLE, assert_mentions, clef

COMMANDS = ["inspect", "extract", "score", "predict", "trace", "eval", "compare", "calibrate"]


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


def after(setup, *arguments):
    """Run the command in an interpreter that has first run `setup`."""
    return python(f"import sys; {setup}; from clef_cli.cli.app import main; main()", *arguments)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_numpy_and_ends_in_an_example(command):
    done = after("sys.modules['numpy'] = None", command, "-h")
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].strip().startswith(f"clef {command} ")


def test_version_also_as_a_module():
    as_module = subprocess.run(
        [sys.executable, "-m", "clef_cli", "--version"], capture_output=True, text=True, timeout=120
    )
    assert clef("--version").stdout == as_module.stdout == f"clef {clef_cli.__version__}\n"


@pytest.mark.parametrize("flags", [["--nonsense"], ["--abstain", "nan"], ["--bins", "0"], ["--seed", "-1"]])
def test_bad_usage_exits_2(flags):
    assert flags[0] in clef("eval", GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl", *flags, status=2).stderr


def test_a_bug_exits_70_not_1():
    done = after("import clef_cli.api.evaluate as api; api.evaluate = None", "eval", "a", "b")
    assert done.returncode == 70
    assert "bug in clef" in done.stderr


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("matplotlib", "plot", ["eval", "absent", "absent too", "--report", "r.html"]),
        ("huggingface_hub", "hub", ["inspect", "Cloudflare/clef-flash"]),
        ("torch", "extract", ["extract", SAMPLE / "requests.jsonl", "-o", "unwritten"]),
        ("sysone", "sysone", ["extract", SAMPLE / "requests.jsonl", "-o", "unwritten", "--model", GOLDEN / "compact"]),
    ],
)
def test_a_missing_extra_names_its_install_command(module, extra, arguments):
    done = after(f"sys.modules['{module}'] = None", *arguments)
    assert done.returncode == 2
    assert f'pip install ".[{extra}]"' in done.stderr


def test_the_package_imports_without_posix_modules():
    hide = "import subprocess, sys; sys.modules.update(dict.fromkeys(['fcntl', 'resource', 'termios', 'pwd']))"
    assert python(f"{hide}; from clef_cli import *; import clef_cli.cli.app, clef_cli.scoring.scorer").stderr == ""


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_progress_bar_appears_on_a_terminal_only():
    assert clef("score", SAMPLE / "records.jsonl").stderr == ""
    ours, theirs = os.openpty()
    command = [CLEF, "score", SAMPLE / "records.jsonl"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}, timeout=120
    )
    assert len(done.stdout.splitlines()) == 24
    assert_mentions(os.read(ours, 1 << 16).decode(), "24/24", "records/s", "left")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_help_to_a_full_disk_is_an_error_not_a_bug():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([CLEF, "--help"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (2, "Error: No space left on device.\n")


def test_no_two_source_files_share_a_name():
    names = [path.name for path in (ROOT / "clef_cli").rglob("*.py") if path.name != "__init__.py"]
    assert sorted(names) == sorted(set(names))
