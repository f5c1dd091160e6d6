"""Whether a row, an answer or a server's reply says that it failed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from clef_cli.errors import show
from clef_cli.files.sources import Fields
from clef_cli.logs.names import ROLES
from clef_cli.logs.values import as_text, without_point
from clef_cli.schema.fields import normalise_text

_NO_ERROR = frozenset({"", "none", "null", "nan", "na", "n/a", "ok", "false", "no", "0", "[]", "{}"})
_NO_SUCCESS = frozenset({"false", "no", "0"})
_ERROR_STATUSES = frozenset({"error", "errored", "timeout", "timed_out", "cancelled", "canceled"})
_FAILED_STATUSES = frozenset({"fail", "failed", "failure"})


class Reported(NamedTuple):
    """A failure that a field reports."""

    field: str
    value: Any
    # `"error": true`, `"error": 0.7` and `"status": "failed"` may also be the user's own marks for a wrong answer.
    may_mark_a_mistake: bool

    @property
    def reason(self) -> str:
        """It completes "it ..." in a message."""
        if normalise_text(self.field) in ("status", "success"):
            return f"failed, as its {show(self.field)} is {show(self.value)}"
        return f"failed with {show(self.value)}"


def reported_failure(fields: Mapping[str, Any]) -> Reported | None:
    """The failure that the fields of the role `error` report, if any. A plain one wins over a doubtful one."""
    reports = [report for name, value in fields.items() if (report := _report(name, value))]
    return min(reports, key=lambda report: report.may_mark_a_mistake, default=None)


def failure_in(fields: Fields) -> Reported | None:
    """The failure that a reply, or an answer in it, reports under the usual names."""
    return reported_failure({name: value for name, value in fields.items() if normalise_text(name) in ROLES["error"]})


def _report(name: str, value: Any) -> Reported | None:
    """The failure that an `error`, `status` or `success` field reports; None if its value means that all is well.

    Some values, such as true or a number, may instead be the user's own mark for a wrong answer. The result says so.
    """
    if value is None:
        return None
    text = without_point(normalise_text(as_text(value) or ""))
    if normalise_text(name) == "success":
        return Reported(name, value, may_mark_a_mistake=True) if text in _NO_SUCCESS else None
    if normalise_text(name) == "status":
        is_http_error = len(text) == 3 and text.isdecimal() and text.startswith(("4", "5"))
        if is_http_error or text in _ERROR_STATUSES or text in _FAILED_STATUSES:
            return Reported(name, value, may_mark_a_mistake=text in _FAILED_STATUSES)
        return None
    if text in _NO_ERROR:
        return None
    is_flag_or_number = text in ("true", "yes") or not text.strip("+-.,0123456789e")
    return Reported(name, value, may_mark_a_mistake=is_flag_or_number)


def unwrap_result(fields: Fields) -> Fields:
    """Move the response inside Workers AI's `result`, which may be doubled, up beside the row's own fields.

    The row's id wins over a response's, and a failure that any layer reports is kept.
    """
    merged = dict(fields)
    has_id = any(fields.get(name) is not None for name in ROLES["id"])
    layer = fields
    while merged.get("answers") is None and isinstance(inner := layer.get("result"), Mapping):
        kept = {name: fields.get(name) for name in ROLES["id"]} if has_id else {}
        kept |= {name: merged[name] for name in ROLES["error"] if _report(name, merged.get(name))}
        merged |= {**inner, **kept, "result": fields["result"]}
        layer = inner
    return merged if "answers" in merged else fields
