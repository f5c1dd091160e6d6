"""Which of a file's fields plays which role.

A row becomes a dict whose keys are the roles, so that no later stage knows about `--field`, other spellings or
flattened columns. Rows with the same keys are renamed in the same way, so that is planned once for each set of keys.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

from clef_cli.errors import ClefError, option, show, show_all
from clef_cli.files.sources import Fields
from clef_cli.logs.paths import QUESTION, Keys, flatten_paths
from clef_cli.logs.values import as_text
from clef_cli.schema.fields import LABEL_FIELDS, is_blank, normalise_text

# Each role, and the names that it has unless --field gives another.
ROLES = {
    "id": ("id", "record_id"),
    "repeat": ("repeat",),
    "question": ("question_id",),
    "type": ("type",),
    "answers": ("answers",),
    "answer": ("answer",),
    "probabilities": ("probabilities", "probs"),
    "logits": ("logits",),
    "options": ("option_ids",),
    "choice": ("choice",),
    "confidence": ("confidence",),
    "decision": ("decision",),
    "error": ("error", "errors", "status", "success"),
    "label": LABEL_FIELDS,
    "category": ("category",),
    "state": ("state",),
    "rows": ("rows",),
}
ANSWER_ROLES = ("type", "probabilities", "logits", "options", "choice", "confidence", "decision")

# The fields of clef's own records and predictions, which are never the user's.
RESERVED = frozenset(
    {"id", "record_id", "questions", "hidden", "lexical", "input_ids", "ids", "attention_mask", "provenance"}
    | {*LABEL_FIELDS, "answers", "result", "model", "config", "calibration", "usage", "truncated"}
    | {"state_hash", "fitted_on"}
)

# These roles also go by their own name, but only in a row that has no usual one: beside that, it may hold prose.
_LAST_RESORTS = ("question", "options", "label")
# A row may have several fields for each of these, so their value is a dict of those fields by name.
_SEVERAL_FIELDS = ("label", "error")
# These hold an object, which a data frame flattens into a column for each key.
_OBJECTS = ("answers", "answer", "probabilities", "logits", "label", "error", "state", "usage")
_LABEL_ROLES = ("label", "category", "questions")
_ADDED = ("answer_columns", "label_columns", "truth")  # what a renamed row may hold besides the roles asked for

_TRUTH = re.compile(r"(y.?true|(ground.?)?truth|(true|gold|correct|expected).?(label|class))", re.IGNORECASE)

Named = Mapping[str, Any]  # a row's values by role
Renamer = Callable[[Fields], Named]
Getter = Callable[[Fields], Any]


@dataclass
class Plan:
    """How to read the rows that have one set of keys."""

    getters: dict[str, Getter] = field(default_factory=dict)  # by role
    roles: dict[str, str] = field(default_factory=dict)  # the role of each key that is read
    is_needless: bool = False  # the keys are the roles already

    def apply(self, fields: Fields) -> dict[str, Any]:
        named = {}
        for role, get in self.getters.items():
            named[role] = get(fields)
        return named


class FieldNames:
    """Renames the rows of one file. A role keeps its usual name if the file has none that --field gives for it.

    Among the roles that it is asked for may be names that --field cannot change, such as `noul`.

    Attributes:
        given: The names that --field gives, by role.
        used: The names under which each role has been found so far.
        columns: The role of each of the rows' keys that has been read so far.
    """

    def __init__(
        self,
        given: Mapping[str, list[str]],
        questions: Collection[str],
        is_spreadsheet: bool,
        *,
        usual_too: bool = True,
    ) -> None:
        """`questions` are the ids that the predictions or a catalog have shown.

        Without `usual_too`, a role that --field names never goes by its usual name, as when there is no other file.
        """
        self.given, self.is_spreadsheet = given, is_spreadsheet
        self.used: dict[str, set[str]] = {role: set() for role in ROLES}
        self.columns: dict[str, str] = {}
        given_names = [name for names in given.values() for name in names]
        self.paths = [name for name in given_names if "." in name]
        self._questions, self._usual_too = questions, usual_too
        self._taken = set(
            map(normalise_text, given_names)
        )  # a usual name that is given to a role loses its usual meaning
        self._passed_over: dict[tuple[str, str], str] = {}  # by role and name, the name that was preferred to it

    def renamer(self, roles: tuple[str, ...], question: str = "", *, is_row: bool = True) -> Renamer:
        """A function that gives the values of some roles in a row, or in an object inside a row.

        `question` stands in for {question} in a name. Asked for "answers", the function also lists any questions that
        have columns of their own, under "answer_columns".
        """
        return self._renamer(partial(self._plan_roles, roles, question, is_row), roles)

    def label_renamer(self, *, by_column: bool) -> Renamer:
        """A function that gives a row's "label", "category" and "questions", and its "label_columns" by question.

        With `by_column`, a column that is named after a question is one of those.
        """
        make_plan = partial(self._plan_labels, by_column)
        if not any(QUESTION in name for name in self.given.get("label", ())):
            return self._renamer(make_plan, _LABEL_ROLES)
        # What {question} fits depends on the questions that are known, which in a log grow as it is read.
        renamers: dict[int, Renamer] = defaultdict(lambda: self._renamer(make_plan, _LABEL_ROLES))
        return lambda fields: renamers[len(self._questions)](fields)

    def is_given(self, role: str) -> bool:
        """Whether this file has a name that --field gives for a role, or --field switches the role off."""
        return any(name == "" or name in self.used[role] for name in self.given.get(role, ()))

    def _renamer(self, make_plan: Callable[[Keys], Plan], roles: tuple[str, ...]) -> Renamer:
        """A function that renames a row's fields to their roles. It makes a plan once for each distinct set of keys."""
        plans: dict[tuple[Any, ...], Plan] = {}
        paths, is_spreadsheet = self.paths, self.is_spreadsheet

        def rename(fields: Fields) -> Named:
            if paths:
                fields = flatten_paths(fields, paths, is_spreadsheet)
            keys = tuple(fields)
            plan = plans.get(keys)
            if plan is None:
                plan = plans[keys] = make_plan(Keys(keys, is_spreadsheet))
                plan.is_needless = _is_needless(plan, set(keys) & {*roles, *_ADDED, *_SEVERAL_FIELDS})
            return fields if plan.is_needless else plan.apply(fields)

        return rename

    def _plan_roles(self, roles: tuple[str, ...], question: str, is_row: bool, keys: Keys) -> Plan:
        """Plan how to get each of `roles` from a row, or an answer, that has these keys."""
        plan = Plan()
        for role in roles:
            # Beside a label that --field names, an answer's own `label` is usually the model's.
            _add_role(plan, keys, role, self._names_of(role, keys, question, usual_too=role != "label"))
        self._add_truths(plan, keys)
        if is_row:
            self.columns |= plan.roles
        if "answers" in roles and (questions := self._pattern_questions(keys, ("answer", *ANSWER_ROLES))):
            plan.getters["answer_columns"] = lambda _: questions
        return plan

    def _plan_labels(self, by_column: bool, keys: Keys) -> Plan:
        """Plan how to get the labels and the category from a row that has these keys."""
        plan = Plan()
        label_columns = self._label_columns(keys, by_column)
        # A question may be called "category" or "label", and then the column of that name holds its labels.
        claimed = set(map(normalise_text, label_columns.values())) - self.given.keys()
        for role in _LABEL_ROLES:
            if role not in claimed:
                _add_role(plan, keys, role, self._names_of(role, keys))
        if label_columns:
            plan.getters["label_columns"] = _getter_of_all(plan, keys, "label", label_columns)
        self._add_truths(plan, keys)
        self.columns |= plan.roles
        return plan

    def _add_truths(self, plan: Plan, keys: Keys) -> None:
        """Beside a bare `label`, which may be the model's, also read the fields whose names claim the truth."""
        if "label" not in self.given and plan.roles.get(keys.find("label") or "") == "label":
            truths = {key: key for key in keys.exact if names_the_truth(key) and key not in plan.roles}
            if truths and "label" in plan.getters:
                plan.getters["truth"] = _getter_of_all(plan, keys, "truth", truths)

    def _names_of(self, role: str, keys: Keys, question: str = "", usual_too: bool = True) -> list[str]:
        """The names under which a row has a role."""
        if role not in ROLES:
            return [role] if _has(keys, role, role) else []
        given = self.given.get(role, [])
        if role == "error":  # most rows lack these fields, so a file may well have none of them
            # A name is read beside the usual ones, so that mistyping it hides no failure.
            names = [*given, *(name for name in ROLES[role] if "" not in given and name not in self._taken)]
            in_any_case = [key for key in keys.exact if normalise_text(key) in map(normalise_text, filter(None, names))]
            return in_any_case + [name for name in names if name and keys.find(name) is None and keys.family(name)]
        for name in given:
            if name == "":
                return []
            filled = name.replace(QUESTION, question) if question else name
            if QUESTION not in filled and _has(keys, role, filled):
                self._use(role, name, passed_over=[*ROLES[role], role])
                return [filled]
            if QUESTION in name and name in self.used[role]:  # the file has this role in a column for each question
                return []
        return self._usual_names(role, keys) if not given or (usual_too and self._usual_too) else []

    def _usual_names(self, role: str, keys: Keys) -> list[str]:
        """Which of the usual names for a role a row has, leaving out those that `--field` gave to other roles."""

        def present(names: Iterable[str]) -> list[str]:
            return [name for name in names if name not in self._taken and _has(keys, role, name)]

        usual, last_resort = present(ROLES[role]), present([role] if role in _LAST_RESORTS else [])
        if role == "label":
            _check_case(keys, LABEL_FIELDS if usual or last_resort else (*LABEL_FIELDS, "label"))
        for name in usual or last_resort:
            self._use(role, name, passed_over=last_resort if usual else [])
        return usual or last_resort

    def _use(self, role: str, name: str, passed_over: Iterable[str]) -> None:
        """A field that one row passes over means something else in this file, so no other row may fall back on it."""
        self.used[role].add(name)
        self._passed_over |= {(role, other): name for other in passed_over if other != name}
        for used in (name, *passed_over):
            if used in self.used[role] and (preferred := self._passed_over.get((role, used))):
                raise ClefError(
                    f"some rows have their {role} in {show(preferred)}, and others have only {show(used)}. "
                    f"Give every row {show(preferred)}, which may be null."
                )

    def _label_columns(self, keys: Keys, by_column: bool) -> dict[str, str]:
        """The name of each question's column of labels."""
        for pattern in self.given.get("label", ()):
            if pattern == "" or (QUESTION not in pattern and _has(keys, "label", pattern)):
                return {}
            questions = self._pattern_questions(keys, ["label"]) if QUESTION in pattern else []
            names = {question: pattern.replace(QUESTION, question) for question in questions}
            if columns := {question: name for question, name in names.items() if _has(keys, "label", name)}:
                self._use("label", pattern, passed_over=[*LABEL_FIELDS, "label"])
                return columns
        if not by_column or ("label" in self.given and not self._usual_too):
            return {}
        columns = self._question_keys(keys)
        # In JSON, a row that has a field for labels may use its questions' names for other things.
        others = [name for name in ("questions", *LABEL_FIELDS, "label") if name in keys.exact and name not in columns]
        if others and not self.is_spreadsheet:
            self._use("label", others[0], passed_over=list(columns))
            return {}
        _check_case(keys, self._questions)
        for key in columns.values():
            self._use("label", key, passed_over=[])
        return columns

    def _question_keys(self, keys: Keys) -> dict[str, str]:
        """The keys that are named after known questions, by question."""
        if self.is_spreadsheet:
            return {question: key for question in sorted(self._questions) if (key := keys.find(question))}
        return {key: key for key in keys.exact if key in self._questions}

    def _pattern_questions(self, keys: Keys, roles: Iterable[str]) -> list[str]:
        """The questions that {question} stands for in the names that --field gives to some roles."""

        def matches(patterns: Iterable[str]) -> list[str]:
            specific = [pattern for pattern in patterns if QUESTION in pattern and pattern != QUESTION]
            return [question for pattern in specific for question in keys.matching(pattern, QUESTION)]

        patterns = [name for role in roles for name in self.given.get(role, ())]
        found = matches(patterns)
        if QUESTION in patterns and not found:  # a bare {question} fits any column, so other clues come first
            found = list(self._question_keys(keys)) or matches(chain.from_iterable(self.given.values()))
            found = found or [
                key for key in keys.exact if key not in self.columns and normalise_text(key) not in RESERVED
            ]
        if self.is_spreadsheet:
            known = Keys(self._questions, is_spreadsheet=True)
            found = [known.find(question) or question for question in found]
        return list(dict.fromkeys(found))


def names_the_truth(name: str) -> bool:
    """Whether a name says by itself that its field holds the label, as `y_true` and `ground_truth` do."""
    return _TRUTH.fullmatch(name) is not None


def _is_needless(plan: Plan, keys_like_roles: set[str]) -> bool:
    """Whether a row can stand for its renamed self: each role that it has is the key of that name, and no other is."""
    is_copied = all(key == role and role not in _SEVERAL_FIELDS for key, role in plan.roles.items())
    return is_copied and plan.getters.keys() == plan.roles.keys() == keys_like_roles


def _add_role(plan: Plan, keys: Keys, role: str, names: list[str]) -> None:
    """Add to a plan how to get a role from the fields `names`.

    Unless the role takes several fields, they must agree.
    """
    if not names:
        return
    if role in _SEVERAL_FIELDS:
        plan.getters[role] = _getter_of_all(plan, keys, role, {name: name for name in names})
    elif len(names) == 1:
        plan.getters[role] = _getter(plan, keys, role, names[0])
    else:
        plan.getters[role] = partial(_agreed_value, {name: _getter(plan, keys, role, name) for name in names})


def _getter(plan: Plan, keys: Keys, role: str, name: str) -> Getter:
    """A function that takes a field from a row. The plan notes which keys that reads."""
    key, family = keys.find(name), keys.family(name) if role in _OBJECTS else None
    plan.roles |= dict.fromkeys([*filter(None, [key]), *(family.keys.values() if family else ())], role)
    if family is None:
        return itemgetter(key)
    # A data frame keeps a column for the rows that had no object, beside the columns of those that had one.
    return family if key is None else lambda fields: family(fields) if is_blank(fields[key]) else fields[key]


def _getter_of_all(plan: Plan, keys: Keys, role: str, names: Mapping[str, str]) -> Getter:
    """A getter of a dict that has the keys of `names`, and the values of the fields that it names."""
    return Plan({inner: _getter(plan, keys, role, name) for inner, name in names.items()}).apply


def _has(keys: Keys, role: str, name: str) -> bool:
    return keys.find(name) is not None or (role in _OBJECTS and keys.family(name) is not None)


def _check_case(keys: Keys, names: Collection[str]) -> None:
    """JSON keys are matched exactly, so a label field in another case would be lost without a word."""
    for key in () if keys.is_spreadsheet else keys.exact:
        if key not in names and normalise_text(key) in names:
            raise ClefError(
                f"it has {show(key)} for {show(normalise_text(key))}. Rename it, or name the field of the labels "
                f"with {option('field', {'label': 'NAME'})}."
            )


def _agreed_value(spellings: Mapping[str, Getter], fields: Fields) -> Any:
    """The value of a field that a row spells in several ways. 17 and "17" agree."""
    values = [value for get in spellings.values() if not is_blank(value := get(fields))]
    if len(set(map(as_text, values))) > 1:
        raise ClefError(f"{' and '.join(map(show, spellings))} are one field, but disagree: {show_all(values)}.")
    return values[0] if values else None
