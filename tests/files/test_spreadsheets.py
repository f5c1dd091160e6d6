import codecs

import pytest

from clef_cli.errors import ClefError
from clef_cli.files.rows import read_rows
from tests.support.running import assert_mentions, clef_json

TEXT = 'id,text,label\n1,"a, b; ""c""\nd",größe\n2,,x\n'
ROWS = [{"id": "1", "text": 'a, b; "c"\nd', "label": "größe"}, {"id": "2", "text": None, "label": "x"}]

SAME = {
    "plain": TEXT,
    "a byte-order mark": "\ufeff" + TEXT,
    "semicolons": 'id;text;label\r\n1;"a, b; ""c""\nd";größe\r\n2;;x',
    "tabs": 'id\ttext\tlabel\n1\t"a, b; ""c""\nd"\tgröße\n2\t\tx\n',
    "spaces after commas": 'id, text, label\n1, "a, b; ""c""\nd", größe\n2, , x\n',
    "a declared delimiter": "sep=,\n" + TEXT,
    "lines that end in CR": 'id,text,label\r1,"a, b; ""c""\nd",größe\r2,,x\r',
    "empty rows": "\n,,\n" + TEXT.replace("\n2", "\n\n , ,\n2") + ",,\n",
    "a data frame's index": ',id,text,label\n0,1,"a, b; ""c""\nd",größe\n1,2,,x\n',
    "two files, concatenated": TEXT.replace("\n2", "\n\ufeffid,text,label\n2"),
}
REFUSED = {
    "a title": (b"Tickets, March\n" + TEXT.encode(), ["row 2", "must name the columns"]),
    "a padded title": (b"Tickets,,\n" + TEXT.encode(), ["row 1", "'Tickets'"]),
    "a cut-off row": (TEXT.encode()[:-3], ["row 3", "2 cells"]),
    "an open quote": (TEXT.encode() + b'3,"x,y\n4,,z\n', ["row 4", "quote"]),
    "one name twice": (b"id,label,label\n1,a,b\n", ["'label'"]),
    "Windows-1252": (TEXT.encode("cp1252"), ["line 3", "not UTF-8"]),
    "UTF-16": (codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"), ["UTF-16"]),
}


def read(tmp_path, text):
    (tmp_path / "table.CSV").write_bytes(text)
    return [row.fields() for row in read_rows(tmp_path / "table.CSV", "rows")]


@pytest.mark.parametrize("form", SAME)
def test_harmless_differences_change_nothing(tmp_path, form):
    assert read(tmp_path, SAME[form].encode()) == ROWS


@pytest.mark.parametrize("form", REFUSED)
def test_bad_tables_name_their_row_or_cause(tmp_path, form):
    text, parts = REFUSED[form]
    with pytest.raises(ClefError) as caught:
        read(tmp_path, text)
    assert_mentions(caught.value, "table.CSV", *parts)


def test_a_long_ticket(tmp_path):
    assert read(tmp_path, b"text\n" + b"x" * 300_000) == [{"text": "x" * 300_000}]


def test_a_piped_table_with_percentages_and_a_data_frames_integers():
    report = clef_json("eval", "-", "--field", "probabilities=p", stdin="p,label\n90%,1.0\n.2,TRUE\n0.3,\n")
    assert (report["by_type"]["noul"]["accuracy"], report["overall"]["brier"]) == pytest.approx((0.5, 0.65))
