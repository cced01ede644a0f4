"""The coordinator's commands. With `--json`, each prints one JSON value."""

import sys
from argparse import Namespace
from typing import Any

from dicom_node.commands.admin import actor, open_site, print_value
from dicom_node.programme import entries, importing, recall
from dicom_node.programme.figures import Agreement, Measure, Rate, figures
lazy from dicom_node.cohort.export import export as export_to

_LISTED = ("exam", "patient_id", "date", "lung_rads", "advice", "due", "status", "contacts", "closed_by")


def list_recall(options: Namespace) -> int:
    site, words = open_site(options), " ".join(options.words)
    site.database.note(None, "Exported the recall list." if options.csv else "Listed the recall list.", actor())
    if options.csv:
        sys.stdout.writelines(recall.as_csv(site, options.view, words))
        return 0
    found = recall.listed(site, options.view, words, most=options.limit)
    return print_value(options, found if options.json else [{key: one[key] for key in _LISTED} for one in found])


def patient(options: Namespace) -> int:
    site = open_site(options)
    found = recall.patient(site, options.exam)
    site.database.note(options.exam, "Viewed the patient.", actor())
    return print_value(options, found)


def record(options: Namespace) -> int:
    said = options.kind, options.value, options.date, options.pack_years, options.note
    return print_value(options, {"done": entries.record(open_site(options), options.exam, *said, actor(), actor())})


def import_sheet(options: Namespace) -> int:
    with options.file.open("rb") as file:
        content = file.read(importing.MOST_BYTES + 1)
    outcome = importing.import_sheet(open_site(options), content, actor(), actor())
    refused = [{"line": line, "why": why} for line, why in outcome.refused.items()]
    ignored = [{"column": title} for title in outcome.ignored_columns]
    print_value(options, {"done": outcome.summary, "refused": refused, "ignored": ignored})
    return int(bool(refused))


def show_figures(options: Namespace) -> int:
    found = figures(open_site(options), f"{options.year:04}" if options.year else "")

    def rate(one: Rate) -> Any:
        return (
            {"count": one.count, "of": one.of, "share": one.share, "interval": one.interval}
            if options.json
            else str(one)
        )

    def measure(one: Measure) -> dict[str, Any]:
        published = one.published if options.json else one.published and f"{one.published:.1%}"
        return {"measure": one.name, "here": rate(one.rate), "published": published, "source": one.source or None}

    def agreement(title: str, one: Agreement) -> dict[str, Any]:
        rates = {name: rate(getattr(one, name)) for name in ("rejected", "added", "accepted", "changed")}
        return {title: one.group or None, "exams": one.exams, **rates, "raised": one.raised}

    return print_value(
        options,
        {
            "screens": found.screens,
            "incomplete": found.incomplete,
            "cancers_of_recent_positives": rate(found.too_recent),
            **{name: list(map(measure, getattr(found, name))) for name in ("measures", "adherence", "categories")},
            "by_month": [agreement("month", one) for one in found.by_month],
            "by_scanner": [agreement("scanner", one) for one in found.by_scanner],
        },
    )


def export(options: Namespace) -> int:
    site = open_site(options)
    site.database.note(None, "Exported the signed exams, without identifiers.", actor())
    made = export_to(site, options.folder)
    scans, labelled = (len(made.tables[name]) for name in ("scans.csv", "cohort.csv"))
    done = f"Exported {scans} exam(s) to {options.folder}. Of those, {labelled} have a known outcome, in cohort.csv."
    left_out = [{"exam": exam, "why": why} for exam, why in sorted(made.left_out.items())]
    return print_value(options, {"done": done, "left_out": left_out})
