"""What the patient feed and the radiologist say must reach recall, the priors, the alerts and the messages alike."""

from contextlib import closing
from datetime import date

import pytest
from fhir.resources.R4B.bundle import Bundle

from dicom_node.admin import actions
from dicom_node.fhir.bundle import transaction
from dicom_node.hl7 import inbox
from dicom_node.programme import entries, importing, recall
from dicom_node.programme.alerts import keep_up
from dicom_node.programme.figures import figures
from dicom_node.settings import FhirDestination
from dicom_node.workflow import signing
from inference.findings import Addition, Decisions, Edit, Override, SFinding
from storage import backup
from storage.tables.base import Base
from tests.support.interfaces import merge, message, order
from tests.support.programme import Webhook, ago, file_exam, settle
from tests.support.studies import changed
from tests.test_lung_rads import solid
from tests.test_messages import ANNA, Ward, ris, statement, told, ward  # noqa: F401 - fixtures
from tests.test_rule_properties import nodule
from tests.test_storage import postgres, site  # noqa: F401 - fixtures

# ruff: noqa: F811 - a fixture is named again by each test that takes it

MISTYPED = {"PatientBirthDate": "19600110"}


def update(pid):
    return message("ADT^A08", f"PID|||{pid}")


def hear(site, *texts):
    for text in texts:
        assert b"MSA|AA" in inbox.answer(site, text.encode(), "127.0.0.1", "ASCII")
    settle(site)


def listed(site, *columns, view="open"):
    return [tuple(one[column] for column in columns) for one in recall.listed(site, view)]


def test_recall_and_the_import_know_the_patient_as_registered_now(site):
    exam = file_exam(site, "A", ago(10), "3", patient_name="Doe^Jo", birth_date=date(1960, 1, 10))
    hear(site, merge("B", "A", "A47"), merge("C", "B"), update("C||Doe^Joan||19601001"))
    assert listed(site, "patient_id", "patient_name", "birth_date") == [("C", "Doe^Joan", "1960-10-01")]
    assert [recall.patient(site, exam)[name] for name in ("patient_id", "birth_dates")] == ["C", "1960-10-01"]
    sheet = b"MRN,DOB,Smoking\nC,1960-10-01,former\nA,1960-01-10,former\nC,1960-02-02,never"
    assert list(importing.import_sheet(site, sheet, "carla", "carla").refused) == [4]
    actions.act(site, "unlink", exam, "tester", "B")
    assert listed(site, "patient_id", "birth_date") == [("A", "1960-01-10")]


def test_a_rename_that_gives_only_the_id_keeps_what_was_corrected(site):
    exam = file_exam(site, "A", ago(10), "3", patient_name="Doe^Jo", birth_date=date(1960, 1, 10))
    hear(site, update("A||Doe^Joan||19601001"), merge("B", "A", "A47"))
    assert listed(site, "patient_id", "patient_name", "birth_date") == [("B", "Doe^Joan", "1960-10-01")]
    for action in ("unlink", "link"):
        actions.act(site, action, exam, "tester", "B")
    assert listed(site, "patient_id") == [(recall.patient(site, exam)["patient_id"],)] == [("A",)]


@pytest.mark.parametrize("survivor", ["B||||19600101", "B"])
def test_a_stranger_who_gets_a_retired_id_keeps_it_and_puts_no_follow_up_off(survivor, site):
    file_exam(site, "A", ago(50), "4A", birth_date=date(1960, 1, 1))
    hear(site, merge(survivor, "A", "A47"))
    file_exam(site, "A", ago(5), "1", birth_date=date(1955, 5, 5))
    assert listed(site, "patient_id") == [("A",)]
    hear(site, update(f"A||||19550505{'|' * 23}Y"))
    assert listed(site, "advice", "due") == [("Check whose exams these are: the birth dates differ", str(ago(-25)))]


def test_a_death_ends_recall_and_its_correction_undoes_only_that(site):
    exam = file_exam(site, "A", ago(500), "2")
    died, lives = (f"A{'|' * 26}{fields}" for fields in (f"{ago(20):%Y%m%d}1015|Y", "|N"))
    hear(site, update(died), update(died), update("A"))
    assert listed(site, "closed_by", "closed_on", view="ended") == [("died", str(ago(20)))]
    assert len(recall.patient(site, exam)["entries"]) == 1
    hear(site, update(lives))
    assert listed(site, "status") == [("overdue",)]
    entries.record(site, exam, "left", "died", None, "", "", "carla", "carla")
    hear(site, update(lives))
    assert listed(site, "status") == []


def test_a_study_that_comes_again_after_a_merge_keeps_its_plan_and_raises_no_second_alert(ward):
    with Webhook() as hook:
        images = ward.configure(programme={"webhook": hook.url, "grace_days": 3650}).screen("OLD")
        ward.sign(images, category="4B", reason="Ragged.")
        entries.record(ward.site, ward.node.study(images).id, "plan", "", ago(-9), "", "Booked.", "carla", "carla")
        keep_up(ward.site)
        ward.hear(merge("NEW", "OLD"))
        ward.store("routed", changed(images, PatientID="NEW"))
        keep_up(ward.node.run().site)
    assert (len(hook.told), listed(ward.site, "exam", "patient_id", "due")) == (1, [(2, "NEW", str(ago(-9)))])


@pytest.mark.parametrize("is_in_time", [True, False])
@pytest.mark.parametrize("wrong", [MISTYPED, {"PatientSex": "M"}])
def test_an_update_that_corrects_the_birth_date_or_sex_keeps_the_priors(wrong, is_in_time, ward):
    earlier, correction = ward.screen("A", 1, **wrong), update("A||Phantom^Chest||19600101|F")
    if is_in_time:
        ward.hear(correction)
    images = ward.screen("A", 2)
    assert ward.node.findings(images)["prior"] == ("compared" if is_in_time else "rejected")
    ward.hear(correction)
    assert ward.node.findings(images)["prior"] == "compared"
    first = ward.node.findings(earlier)["circumstances"]
    assert first["patient"] == {"age_years": int(first["day"][:4]) - 1960, "sex": "F", "family_history": None}
    assert ward.node.findings(ward.screen("A", 3, PatientBirthDate="19700707"))["prior"] == "rejected"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([], [update("A||Other^Person||19600101")]),
        ([update("A||||19600110"), merge("B||||19600110", "A", "A47")], [update("A||||19600101")]),
        ([], [merge("A||||19600101", "B"), update("A||||19600101")]),
    ],
    ids=["another name too", "a retired ID", "a merge, and a routine update"],
)
def test_nothing_else_vouches_for_a_prior_with_another_birth_date(before, after, ward):
    ward.screen("A", 1, **MISTYPED)
    assert {ward.hear(text) for text in (*before, *after)} == {"AA"}
    assert ward.node.findings(ward.screen("A", 2))["prior"] == "rejected"


@pytest.mark.parametrize(("said", "imaged"), [("", ""), ("^^^MAIN", ""), ("^^^MAIN", "MAIN"), ("", "MAIN")])
def test_merges_that_come_before_the_images_and_out_of_order(said, imaged, ward, ris):
    for new, old in ("CB", "BA"):
        ward.hear(merge(f"{new}{said}", f"{old}{said}"))
    ward.scan("C", 1, routed=False, archived=True)
    for image in ward.copies[-1]:
        image.IssuerOfPatientID = imaged
    images = ward.screen("A", 2, IssuerOfPatientID=imaged)
    assert (ward.node.findings(images)["prior"], listed(ward.site, "patient_id")) == ("compared", [("C",)])
    assert [one.patient for one in ris.received] == ["C"]


def test_of_several_ids_the_one_whose_issuer_the_images_name_counts(ward):
    ward.screen("A", IssuerOfPatientID="MAIN")
    ward.screen("7", 1, IssuerOfPatientID="MAIN")
    assert ward.hear(merge("7^^^REGION^MR~B^^^MAIN^MR", "A^^^MAIN~7^^^REGION^MR")) == "AA"
    assert sorted(listed(ward.site, "patient_id")) == [("7",), ("B",)]


def test_a_radiologists_corrections_are_fields_and_count_in_the_figures(ward, ris):
    study = ward.node.study(images := ward.screen())
    added = nodule(solid(7)).model_copy(update={"tracking_uid": "2.25.77", "center_mm": (50, 50, 50)})
    decisions = Decisions(
        added=[Addition(nodule=added)],
        edits=[Edit(tracking_uid=ward.node.findings(images)["nodules"][0]["tracking_uid"], proven_benign=True)],
        s_findings=[SFinding(kind="aortic aneurysm", description="Aorta 52 mm|ascending")],
        override=Override(category="4A", reason="Ragged & new."),
    )
    _, signed = signing.sign_decisions(ward.site, study, 1, decisions, ANNA, "anna")
    ward.node.run()
    result, marks = ris.received[-1], ("ADDED", "PROVEN-BENIGN")
    by_size = {result.value("RID50155", at): [result.value(mark, at, component=2) for mark in marks] for at in (1, 2)}
    assert by_size == {"7.0": ["Yes", None], "9.0": [None, "Yes"]}
    assert (told(ris)[-1], result.value("OVERRIDE")) == (("A", "F", "Lung-RADS 4A"), "Ragged & new.")
    assert result.value("S-FINDING") == "Modifier S: Aorta 52 mm|ascending."
    bundle = Bundle.model_validate(transaction(statement(signed, "final"), FhirDestination(url="http://h")))
    parts = {part.code.coding[0].code for entry in bundle.entry[1:-1] for part in entry.resource.component}
    assert parts >= {*marks, "OVERRIDE", "S-FINDING"}
    (month,) = figures(ward.site).by_month
    assert (month.added.count, month.added.of, month.rejected.count, month.changed.count) == (1, 2, 0, 0)


def everything(site):
    with site.database.reading() as session:
        tables = (table for table in Base.metadata.sorted_tables if table.name not in ("stale", "studies"))
        return {table.name: session.execute(table.select().order_by(table.c.id)).all() for table in tables}


def test_a_backup_carries_all_that_the_feed_said_and_a_purge_removes_it(ward, ris, tmp_path):
    images = ward.screen("FORMER", **MISTYPED)
    other = ward.screen("BYSTANDER", 1)
    for text in (
        update("FORMER||||19600101"),
        merge("SURVIVOR||Renamed^Jo", "FORMER"),
        merge("SURVIVOR", "BYSTANDER"),
        order("SURVIVOR", "ORDERED"),
    ):
        ward.hear(text)
    ward.node.act("unlink", images, "BYSTANDER")
    assert sorted(listed(ward.site, "patient_id")) == [("BYSTANDER",), ("SURVIVOR",)]
    backup.back_up(ward.site.database, ward.site.spool, tmp_path / "backup")
    with closing(Ward()) as restored:
        backup.restore(restored.node.database, restored.node.site.spool, tmp_path / "backup")
        assert everything(restored.node.site) == everything(ward.site)
    actions.purge(ward.site, "FORMER", None, "tester")
    stored = b"".join(path.read_bytes() for path in ward.folder.glob("node.sqlite*"))
    assert [word for word in (b"FORMER", b"SURVIVOR", b"Renamed", b"ORDERED", b"1960-01-10") if word in stored] == []
    ward.node.act("resend", other)
    assert told(ris)[-1] == ("BYSTANDER", "R", "Lung-RADS 3")
