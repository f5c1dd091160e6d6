"""Each renderer, on documents made by hand."""

import random
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from clef_cli.reports import junit, markdown, page, terminal
from clef_cli.reports.document import Check, Document, Line, Note, Table

LINKED = ["a@b.com", "a_b+c@d.co.uk", "GH-12", "gh-12", "#12", "owner/repo#12", "@team", ":smile:", "a1b2c3d"]
LINKED += ["www.example.com", "https://example.com/a_b", "ftp://example.com", "mailto:a@b.com"]
COMMANDS = ["::error::x", "  ::stop-commands::x", "\u00a0::error file=a::x", "##[error]x", "a ##[group]x", "##vso[a]x"]
PIECES = [*"\\`*_[]()|~$&<>#@:-+=!./ ", "a", "1", "é", "GH-1", "www.", "1. ", "---", "&amp;", "<b>"]


def everywhere(text):
    """A document with `text` in each place that text can have."""
    lines = [Line([text], "section"), Line([text, text, "0.125"], nested=True), Line(["", text, "0.250"], "bad")]
    return Document("eval", [Note(text), Note(text, "faint"), Table(text, [text, text, "n"], lines, text_columns=2)])


def as_github_parses(document):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown.render(document))
    return ElementTree.fromstring(f"<body>{html}</body>")


@pytest.mark.parametrize("name", LINKED)
def test_what_github_would_link_is_code(name):
    body = as_github_parses(everywhere(f"see ({name})"))
    assert [code.text for code in body.iter("code")] == [name] * 9


def test_ordinary_names_and_numbers_are_not_escaped():
    plain = "question/chat_anger:accuracy, high-12, 1,234,567, 0.1234567, sha256:0123456789ab"
    assert markdown.render(Document("eval", [Note(plain)])).endswith(f"\n{plain}\n")


def test_any_text_survives_markdown():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(PIECES, k=rng.randint(1, 6))).strip() or "a"
        body = as_github_parses(everywhere(text))
        shown = ["".join(node.itertext()) for node in body.iter() if node.tag in ("p", "h4", "th", "td")]
        assert [part for part in shown if part not in ("", "n", "0.125", "0.250")] == [text] * 9, text


@pytest.mark.parametrize("name", COMMANDS)
def test_no_line_is_a_command_to_a_ci_runner(name):
    rendered = [terminal.render(everywhere(name)), markdown.render(everywhere(name))]
    for padding in range(30):  # so that a narrow terminal folds the name at each place
        rendered.append(terminal.render(everywhere("a" * padding + name), 30))
    for line in "".join(rendered).splitlines():
        assert not line.lstrip().startswith("::")
        assert not re.search(r"##(vso)?\[", line)


def test_a_defused_name_keeps_its_text_and_its_column():
    table = Table("", ["", "n"], [Line(["::error::x", "1"]), Line(["##[error]x", "2"]), Line(["std::vector", "3"])])
    shown = terminal.render(Document("eval", [table])).splitlines()[1:]
    assert shown == ["\\::error::x  1", "##\\[error]x  2", "std::vector  3"]


def test_any_table_fits_and_keeps_its_numbers():
    rng = random.Random(0)
    for _ in range(100):
        texts, numbers, width = rng.randint(1, 3), rng.randint(0, 12), rng.randint(60, 120)
        names = ["".join(rng.choices("ab_ 漢", k=rng.randint(1, 90))) for _ in range(texts + numbers)]
        values = [[f"{rng.uniform(0, 99):.3f}" for _ in range(numbers)] for _ in range(3)]
        columns = ["question"] * texts + names[texts:]  # users name columns of numbers only: options and runs
        table = Table(names[0], columns, [Line([*rng.choices(names, k=texts), *row]) for row in values], texts)
        text = terminal.render(Document("eval", [table]), width)
        assert max(map(cell_len, text.splitlines())) <= width
        assert sorted(re.findall(r"[\d.]+", text)) == sorted(value for row in values for value in row)


def test_the_verdict_leads_markdown_and_html():
    document = Document("eval", [Note("451 questions")], verdict=Note("1 of 2 gates failed", "bad"))
    for text in markdown.render(document), page.render(document):
        assert text.index("1 of 2 gates failed") < text.index("451 questions")


@pytest.mark.parametrize(("checks", "failures"), [([], 0), ([Check("a", None), Check("b", "too low")], 1)])
def test_junit_always_has_a_test_case(checks, failures):
    root = ElementTree.fromstring(junit.render(Document("eval", [], checks)))
    assert len(root.findall("*/testcase")) == int(root.get("tests")) == max(len(checks), 1)
    assert len(root.findall("*/testcase/failure")) == int(root.get("failures")) == failures
