"""The examples of docs/models.md that need more than the sample, run on the golden models."""

import re
import shlex

from tests.support.running import ROOT, clef, logits_of, read_lines
from tests.support.shipped_models import RECORDS, RELEASE, SHIPPED

PAGE = (ROOT / "docs/models.md").read_text(encoding="utf-8")


def test_what_a_quantisation_did_to_the_head():
    [(command, shown)] = re.findall(r"^clef (inspect .* --against .*)\n```\n\n```text\n([^`]*)", PAGE, re.MULTILINE)
    assert set(shown.splitlines()) - set(clef(*command.split(), cwd=ROOT).stdout.splitlines()) == {"..."}


def test_the_heads_share_of_the_damage(tmp_path):
    stand_ins = {"cache/records.jsonl": RECORDS, "clef-flash": RELEASE, "q4.gguf": SHIPPED / "mixed.gguf"}
    section = PAGE.split("### The head's share of the damage")[1]
    for command in re.findall(r"^clef ((?:score|compare) .*)", section, re.MULTILINE):
        done = clef(*(stand_ins.get(word, word) for word in shlex.split(command)), cwd=tmp_path)
    assert "head-and-lm_head" in done.stdout
    quantised = logits_of(read_lines(tmp_path / "head-and-lm_head.jsonl"))
    assert abs(quantised - logits_of(read_lines(SHIPPED / "gguf_float64.jsonl"))).max() < 5e-5
