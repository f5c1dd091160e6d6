"""The keywords that say how predictions and labels are read."""

from typing import TypedDict, Unpack

from clef_cli.api.arguments import check_choice
from clef_cli.choices import Join, Missing
from clef_cli.files.sources import Fields, PathLike
from clef_cli.logs.settings import Pairs, ReadSettings


class ReadingKeywords(TypedDict, total=False):
    questions: PathLike | Fields | None
    join: Join
    missing: Missing
    field: Pairs
    where: Pairs


def checked_reading(**keywords: Unpack[ReadingKeywords]) -> ReadSettings:
    reading = ReadSettings(**keywords)
    check_choice("join", reading.join, Join)
    check_choice("missing", reading.missing, Missing)
    return reading
