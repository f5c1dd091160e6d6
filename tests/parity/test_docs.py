"""The documented examples that need torch or a download."""

import pytest

from tests.support.examples import PAGES, run_examples

NEEDING_TORCH = [page for page in PAGES if "<!-- needs torch" in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", NEEDING_TORCH, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    run_examples(page, tmp_path, with_torch=True)
