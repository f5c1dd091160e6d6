import codecs
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import clef_cli
from clef_cli.files import json_text
from clef_cli.files.rows import read_rows
from tests.support.cases import choice, single_question
from tests.support.running import assert_mentions, clef, clef_json, parse_lines, refusal

PREDICTIONS, LABELS = single_question((choice(é=0.7, b=0.3), "é"), (choice(é=0.6, b=0.4), "b"))
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in PREDICTIONS)

SAME = {
    "as Windows saves it": codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
    "blank lines and no last newline": ("\n  \n" + TEXT.replace("\n", "\n\n").rstrip()).encode(),
    "two files with marks, concatenated": b"".join(codecs.BOM_UTF8 + line for line in TEXT.encode().splitlines(True)),
    "one pretty array": json.dumps(PREDICTIONS, indent=2).encode(),
}
REFUSED = {
    "a cut-off last line": (TEXT.encode()[:-9], ["line 2", "cut off"]),
    "pretty-printed objects": ("".join(json.dumps(row, indent=2) for row in PREDICTIONS).encode(), ["jq -c ."]),
    "UTF-16": (TEXT.encode("utf-16"), ["UTF-16"]),
    "UTF-16 without a mark": (json.dumps(PREDICTIONS[0]).encode("utf-16-le"), ["UTF-16"]),
    "Windows-1252": (TEXT.encode("cp1252"), ["line 1", "not UTF-8"]),
    "NaN": (TEXT.replace("0.4", "NaN").encode(), ["line 2", "nan"]),
    "a key given twice": (TEXT.replace('"b": 0.4', '"b": 0.1, "b": 0.4').encode(), ["line 2", "'b' is given twice"]),
    "the same, beside an escaped colon": (b'{"a":1,"a":2,"b":"\\u003a"}', ["line 1", "'a' is given twice"]),
    "half a surrogate pair": (TEXT.replace("r2", "\\ud800").encode(), ["line 2", "surrogate"]),
    "deep nesting": (b'{"a":' * 500_000, ["line 1", "nested"]),
    "lines that end in CR": (TEXT.replace("\n", "\r").encode(), ["line 1", "LF or CRLF"]),
    "a comment": (b"# run 3\n" + TEXT.encode(), ["line 1", "'# run 3'"]),
    "no object": (b"17\n", ["line 1", "expected a JSON object"]),
    "nothing": (b"\n", ["no predictions"]),
}


@pytest.mark.parametrize("form", SAME)
def test_harmless_differences_change_nothing(files, form):
    predictions, labels = files(PREDICTIONS, LABELS)
    predictions.write_bytes(SAME[form])
    assert clef_cli.evaluate(predictions, labels) == clef_cli.evaluate(PREDICTIONS, labels)


@pytest.mark.parametrize("form", REFUSED)
def test_bad_text_names_its_line_or_cause(files, form):
    (predictions, labels), (text, parts) = files(PREDICTIONS, LABELS), REFUSED[form]
    predictions.write_bytes(text)
    with pytest.raises(clef_cli.ClefError) as caught:
        clef_cli.evaluate(predictions, labels)
    assert_mentions(caught.value, "p.jsonl", *parts)


def test_standard_input(files):
    labels = files(PREDICTIONS, LABELS)[1]
    assert clef_json("eval", "-", labels, stdin=SAME["one pretty array"])["overall"]["accuracy"] == 0.5
    assert "standard input, line 2" in refusal("eval", "-", labels, stdin=TEXT[:-9])


def test_a_pipes_lines_come_as_they_arrive():
    reading, writing = os.pipe()
    with open(reading, "rb") as _, open(writing, "wb", buffering=0) as pipe:  # noqa: PTH123
        rows = read_rows(f"/dev/fd/{reading}", "rows")
        for written, line in ((b'{"a": 1}\n{"b"', b'{"a": 1}'), (b": 2}\n", b'{"b": 2}')):
            pipe.write(written)
            assert ThreadPoolExecutor(1).submit(next, rows).result(timeout=20).content == line
        rows.close()


@pytest.mark.parametrize("separator", [b",", b",\n"], ids=["on one line", "on many"])
def test_a_huge_document_is_refused_before_it_is_parsed(tmp_path, separator):
    (path := tmp_path / "huge.json").write_bytes(
        b"[" + separator.join([b'{"id": "%b"}' % (b"x" * 940)] * 100_000) + b"]"
    )
    with pytest.raises(clef_cli.ClefError, match="over the limit of 64 MiB"):
        clef_cli.evaluate(path)
    path.unlink()


def test_orjson_is_not_trusted_with_more_than_there_is_room_for(monkeypatch):
    text = json.dumps(list(range(200_000))).encode()
    assert json_text.parse_quickly([text]) == [json.loads(text)]
    monkeypatch.setattr(json_text, "_ROOM_PER_BYTE", 1 << 40)
    assert json_text.parse_quickly([text]) is None
    assert json_text.parse(text) == json.loads(text)


def test_ids_come_back_unchanged_in_any_locale(case):
    ids = ["a\u2028b", "größe 漢字", "x\x85y"]
    records = case.write()
    records.write_text(
        "\n".join(json.dumps(case.record | {"id": i}, ensure_ascii=False) for i in ids), encoding="utf-8"
    )
    done = clef("score", records, env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert [prediction["id"] for prediction in parse_lines(done.stdout)] == ids


def test_standard_input_stands_for_one_file_only():
    assert "only one" in refusal("eval", "-", "-")
