import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

import clef_cli
from clef_cli.reports import terminal
from clef_cli.reports.document import View
from clef_cli.reports.eval_report import describe_evaluation
from tests.support.cases import noul
from tests.support.running import GOLDEN, assert_mentions, clef, refusal, write_lines

BOTH = GOLDEN / "eval/preds.jsonl", GOLDEN / "eval/labels.jsonl"
HOSTILE = ["[/x]", "x[i]", ":smile:", "a|b", "a\\|b", "<script>", "**a** _b_ `c` &amp;", "@team $1$", "\x1b[31m\n\0"]
SHOWN = [*HOSTILE[:-1], "\\x1b[31m\\n\\x00"]
NUMBER = re.compile(r"\d+\.\d{3}")


def rows_for(names):
    return [{"id": "r", "answers": dict.fromkeys(names, noul(0.9))}], [{"id": "r", "expected": dict.fromkeys(names, 0)}]


def test_users_text_stays_text(files, tmp_path):
    reports = "--report", tmp_path / "r.md", "--report", tmp_path / "r.xml"
    done = clef("eval", *files(*rows_for(HOSTILE)), "--details", "--min", "question/*:accuracy=1", *reports, status=1)
    assert_mentions(done.stdout, *SHOWN)
    assert "\x1b" not in done.stdout

    page = ElementTree.fromstring(f"<p>{MarkdownIt('commonmark').enable('table').render(reports[1].read_text())}</p>")
    assert set(SHOWN) <= {"".join(row[0].itertext()) for row in page.iter("tr")}
    names = {case.get("name") for case in ElementTree.parse(reports[3]).iter("testcase")}
    assert names == {f"question/{name}:accuracy >= 1" for name in SHOWN}


def test_errors_keep_text_literal(files):
    predictions, labels = rows_for(["q"])
    message = refusal("eval", *files(predictions, [labels[0] | {"id": name} for name in HOSTILE[-8:]]))
    assert_mentions(message, *SHOWN[-8:])


def test_piped_output_ignores_the_terminal_settings():
    env = {"COLUMNS": "20", "FORCE_COLOR": "1", "GITHUB_ACTIONS": "true"}
    assert clef("eval", *BOTH, env=env).stdout == clef("eval", *BOTH).stdout
    assert json.loads(clef("eval", *BOTH, "--format", "json", env=env).stdout)["n_questions"] == 451


@pytest.mark.parametrize("width", [30, 60, 80, 140])
def test_a_terminal_of_any_width_shows_every_number_whole(width):
    result = clef_cli.evaluate(*BOTH, abstain=0.5, baselines=True)
    result["by_question"]["漢字" * 40] = result["overall"]
    document = describe_evaluation(result, View())
    text = terminal.render(document, width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert sorted(NUMBER.findall(text)) == sorted(NUMBER.findall(terminal.render(document)))


def test_of_many_groups_the_worst_are_shown(files):
    predictions, labels = rows_for([f"q{i}" for i in range(300)])
    labels[0]["expected"] = {name: name != "q250" for name in labels[0]["expected"]}
    table = clef("eval", *files(predictions, labels)).stdout
    assert_mentions(table, "worst 20 of 300\n  q250", "280 more", "--all")
    assert len(re.findall(r"\n  q\d+ ", clef("eval", *files(predictions, labels), "--all").stdout)) == 300


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
def test_compare_shows_the_groups_that_got_worse_first(files, tmp_path, metric):
    """Higher is better for one of these metrics, and lower for the other."""
    names = [f"q{i}" for i in range(300)]

    def run(wrong):
        return [{"id": "r", "answers": {name: noul(0.1 if name == wrong else 0.9) for name in names}}]

    base, labels = files(run(wrong="q100"), [{"id": "r", "expected": dict.fromkeys(names, True)}])
    new = write_lines(tmp_path / "new.jsonl", run(wrong="q250"))
    report = clef("compare", base, new, "--labels", labels, "--by", "question_id", "--metric", metric).stdout
    groups = re.findall(r"\n *(q\d+) ", report.partition(f"{metric} by question")[2].partition("more groups")[0])
    assert groups[0] == "q250"
    assert "q100" not in groups


@pytest.mark.parametrize(("name", "message"), [("r.txt", ".json, .md, .xml, .html"), ("gone/r.md", "no folder")])
def test_a_bad_report_name_is_refused_before_any_work(tmp_path, name, message):
    assert message in refusal("eval", "absent", "absent too", "--report", tmp_path / name)
