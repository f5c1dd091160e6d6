import re

import pytest

from clef_cli.cli.app import app
from tests.support import reference
from tests.support.examples import PAGES, run_examples


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_the_links_lead_somewhere(page, tmp_path):
    run_examples(page, tmp_path)
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link


def test_the_command_reference_is_in_step_with_help():
    page = reference.PAGE.read_text(encoding="utf-8")
    assert reference.HELP_BLOCK.findall(page) == [command.name for command in app.registered_commands]
    assert reference.up_to_date(page) == page, "run `make docs`"


def test_the_workflow_files_clef_steps_run(tmp_path):
    steps = re.findall(
        r"^ +(?:- )?run: (clef .*)$", (reference.PAGE.parent / "clef-gate.yml").read_text(), re.MULTILINE
    )
    script = "\n".join(steps).replace("${{ matrix.shard }}", "$shard")
    score, evaluate = script.splitlines()
    page = tmp_path / "page.md"
    page.write_text(
        f"```sh\nexport RECORDS=sample_data/records.jsonl LABELS=sample_data/labels.jsonl GITHUB_STEP_SUMMARY=summary\n"
        f"for shard in 1 2; do {score}; done\n{evaluate}\n```\n"
    )
    run_examples(page, tmp_path)
    assert "72 questions" in (tmp_path / "summary").read_text()
