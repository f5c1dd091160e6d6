"""The command reference, made from `--help`. As a script, it brings docs/commands.md up to date."""

import re

from tests.support.running import ROOT, clef

PAGE = ROOT / "docs/commands.md"
HELP_BLOCK = re.compile(r"```text\nUsage: clef (\w+) .*?```", re.DOTALL)


def up_to_date(page):
    return HELP_BLOCK.sub(lambda block: f"```text\n{clef(block[1], '--help', env={'COLUMNS': '100'}).stdout}```", page)


if __name__ == "__main__":
    PAGE.write_text(up_to_date(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
