"""Join a reader's draft with the decisions that a colleague has signed meanwhile."""

from collections import defaultdict
from typing import Any

from inference.findings import Decisions, Edit
from inference.nodules.overlap import same_lesion

_Entries = dict[tuple[Any, ...], Any]


def merged(base: Decisions, mine: Decisions, theirs: Decisions) -> Decisions:
    """`theirs`, with whatever `mine` has changed in `base`. All three name the findings of one assessment."""
    before, now, entries = _entries(base), _entries(mine), _entries(theirs)
    changed = {key: now.get(key) for key in now | before if now.get(key) != before.get(key)}
    for addition in (one for one in mine.added if ("added", one.nodule.tracking_uid) in changed):
        twins = [one for one in theirs.added if same_lesion(one.nodule, addition.nodule)]
        entries |= {("added", one.nodule.tracking_uid): None for one in twins}
    for uid in {key[1] for key, value in changed.items() if key[0] == "edits" and value is not None}:
        if uid in theirs.reject and uid not in mine.reject:  # whoever corrects a finding takes it for a nodule
            changed["verdict", uid] = "accept"
    return _decisions({key: value for key, value in (entries | changed).items() if value is not None})


def _entries(decisions: Decisions) -> _Entries:
    """One for each thing that can be decided by itself."""
    entries: _Entries = {("exam", name): getattr(decisions, name) for name in ("override", "emphysema_confirmed")}
    entries |= {("verdict", uid): name for name in ("reject", "accept") for uid in getattr(decisions, name)}
    entries |= {("added", one.nodule.tracking_uid): one for one in decisions.added}
    entries |= {("s_findings", one): one for one in decisions.s_findings}
    for edit in decisions.edits:
        entries |= {("edits", edit.tracking_uid, name): value for name, value in edit if name != "tracking_uid"}
    return entries


def _decisions(entries: _Entries) -> Decisions:
    fields: dict[str, Any] = defaultdict(list)
    edits: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in entries.items():
        match key:
            case "exam", name:
                fields[name] = value
            case "verdict", uid:
                fields[value].append(uid)
            case "edits", uid, name:
                edits[uid][name] = value
            case name, _:
                fields[name].append(value)
    return Decisions(**fields, edits=tuple(Edit(tracking_uid=uid, **changes) for uid, changes in edits.items()))
