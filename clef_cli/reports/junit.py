"""A document's checks as JUnit XML, a test case for each gate."""

from xml.etree import ElementTree

from clef_cli.errors import printable
from clef_cli.reports import terminal
from clef_cli.reports.document import Check, Document


def render(document: Document) -> str:
    name = f"clef {document.command}"
    checks = document.checks or [Check("finished, with no gates", None)]  # Jenkins rejects a file with no test case
    failures = sum(check.failure is not None for check in checks)
    totals = {"name": name, "tests": str(len(checks)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(check.name))
        if check.failure is not None:
            ElementTree.SubElement(case, "failure", message=printable(check.failure)).text = printable(check.failure)
    ElementTree.SubElement(suite, "system-out").text = terminal.render(document)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
