"""HTML reports. They are here because they need the plot extra."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.support.cases import choice
from tests.support.running import assert_mentions, clef

HOSTILE = '"><script>alert(1)</script> $\\frac$ 漢字'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("command", ["eval", "compare", "calibrate"])
def test_a_page_holds_its_pictures_and_no_script(files, tmp_path, command):
    options = [HOSTILE, *(f"option {i}" for i in range(76))]
    answers = [choice(**dict.fromkeys(options, 0.005) | {option: 0.62}) for option in options]
    predictions, labels = files(
        [{"id": f"{HOSTILE}{i}", "answers": {HOSTILE: answer}} for i, answer in enumerate(answers)],
        [{"id": f"{HOSTILE}{i}", "expected": {HOSTILE: options[i - i % 2]}} for i in range(77)],
    )
    (other := tmp_path / "<b> $\\frac$.jsonl").write_bytes(predictions.read_bytes())
    rest = {"eval": [labels], "compare": [other, "--labels", labels], "calibrate": [labels, "-o", tmp_path / "c.json"]}
    assert clef(command, predictions, *rest[command], "--report", tmp_path / "page.html").stderr == ""
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "link", "iframe", "b"}
    assert_mentions(page.text, "Reliability diagram", "Accuracy against coverage", f"Confusion: {HOSTILE}", "option 75")
    pictures = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True) for link in page.links]
    assert [ElementTree.fromstring(picture).tag for picture in pictures] == ["{http://www.w3.org/2000/svg}svg"] * 2
