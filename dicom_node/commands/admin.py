"""The admin's commands. With `--json`, each prints one JSON value."""

import getpass
import json
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from itertools import chain
from typing import Any

from dicom_node.admin import actions, audit as trail, exams
from dicom_node.errors import UserError
from dicom_node.settings import load_settings
from dicom_node.site import Site
from dicom_node.spreadsheets import UTF8_MARK
from storage import backup
lazy from dicom_node.admin import reach, senders
lazy from dicom_node.admin.doctor import Check, examine

_LISTED = ("id", "arrived", "patient_id", "accession", "state", "lung_rads", "delivery", "reason")


def open_site(options: Namespace) -> Site:
    os.umask(0o077)
    return Site.open(load_settings(options.config))


def actor() -> str:
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (command)"
    except KeyError, OSError:  # a container's user may have no name
        return f"uid {os.getuid()} (command)"


def _audit(site: Site, exam: int | None, what: str) -> None:
    site.database.note(exam, what, actor())


def print_value(options: Namespace, value: Any) -> int:
    print(json.dumps(value, indent=2) if options.json else _plain(value))
    return 0


def _plain(value: Any) -> str:
    if isinstance(value, list):
        rows = (
            [[key.upper() for key in value[0]], *([_cell(cell) for cell in row.values()] for row in value)]
            if value
            else [["None."]]
        )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)
    return "\n".join(
        f"{key}:\n{_plain(part)}" if isinstance(part, list) else f"{key}: {_cell(part)}" for key, part in value.items()
    )


def _cell(value: Any) -> str:
    """A header's control characters must not reach the terminal."""
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, dict):
        return ", ".join(f"{count} {key}" for key, count in value.items())
    return "-" if value is None else "".join(letter if letter.isprintable() else "?" for letter in str(value))


def status(options: Namespace) -> int:
    return print_value(options, exams.status(open_site(options)))


def list_exams(options: Namespace) -> int:
    site, words = open_site(options), " ".join(options.words)
    if options.state and options.state not in exams.FILTERS:
        raise UserError(f"--state is one of {', '.join(exams.FILTERS)}.")
    is_export = options.csv or options.spreadsheet
    _audit(site, None, "Exported the exams." if is_export else "Listed the exams.")
    if is_export:
        lines = exams.as_csv(site, words, options.state, for_spreadsheet=options.spreadsheet)
        sys.stdout.writelines(chain(UTF8_MARK if options.spreadsheet else "", lines))
        return 0
    found = exams.search(site, words, options.state, most=options.limit)
    return print_value(options, found if options.json else [_listed(exam) for exam in found])


def _listed(exam: exams.Record) -> exams.Record:
    row = {key: exam[key] for key in _LISTED}
    if exam["provisional"]:
        row["lung_rads"] = f"{exam['lung_rads'] or '-'} provisional"
    elif exam["review"] in ("signed", "amendment") and exam["lung_rads"]:
        row["lung_rads"] = f"{exam['lung_rads']} signed"
    return row


def show(options: Namespace) -> int:
    site = open_site(options)
    exam = exams.details(site, options.exam)
    _audit(site, options.exam, "Viewed.")
    return print_value(options, exam)


def audit(options: Namespace) -> int:
    site = open_site(options)
    wanted = trail.wanted(options.patient, options.person, options.exam, options.first, options.last)
    if options.csv:
        _audit(site, None, "Exported the audit trail.")
        sys.stdout.writelines(trail.as_csv(site, wanted))
        return 0
    return print_value(options, exams.audit_trail(site, options.limit, wanted))


def act(options: Namespace) -> int:
    if not options.yes:
        raise UserError("This deletes the exam's images and results from the node. Add --yes to go on.")
    done = actions.act(open_site(options), options.action, options.exam, actor(), options.value, options.issuer)
    return print_value(options, {"done": done})


def purge(options: Namespace) -> int:
    if not options.yes:
        raise UserError("This deletes the patient's images, findings and history from the node. Add --yes to go on.")
    return print_value(
        options, {"done": actions.purge(open_site(options), options.patient_id, options.issuer, actor())}
    )


def back_up(options: Namespace) -> int:
    site = open_site(options)
    _audit(site, None, "Made a backup.")
    count = backup.back_up(site.database, site.spool, options.folder)
    return print_value(options, {"done": f"Backed up {count} exam(s) to {options.folder}."})


def restore(options: Namespace) -> int:
    site = open_site(options)
    count = backup.restore(site.database, site.spool, options.folder)
    _audit(site, None, "Restored a backup.")
    return print_value(options, {"done": f"Restored {count} exam(s)."})


def echo(options: Namespace) -> int:
    return print_value(options, {"done": reach.echo(load_settings(options.config), options.peer)})


def rejected(options: Namespace) -> int:
    site = open_site(options)
    if options.forget:
        return print_value(options, {"done": senders.forget(site, options.forget, actor())})
    found = senders.rejected(site)
    if options.json or not found:
        return print_value(options, found)
    for one in found:
        said = f"{one['id']}: {one['ae_title'] or 'HL7'} from {one['address']}, last at {one['last']}. {one['why']}"
        print(_cell(said), *(f"    {line}" for line in one["setting"].splitlines()), sep="\n")
    return 0


def doctor(options: Namespace) -> int:
    os.umask(0o077)
    checks = []
    try:
        found = chain([Check("file", True, str(options.config))], examine(load_settings(options.config)))
    except UserError as error:
        found = chain([Check("file", False, str(error))])
    for check in found:
        checks.append(check)
        if not options.json:
            said = f"{check.name}: {check.detail}" if check.detail else check.name
            verdict = "warn" if check.warning else "ok" if check.ok else "FAIL"
            print(f"{verdict:4}  {said}", flush=True)
    if options.json:
        print_value(options, [asdict(check) for check in checks])
    return int(not all(check.ok for check in checks))
