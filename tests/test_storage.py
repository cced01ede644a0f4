"""The spool, and the database's rules on SQLite and on PostgreSQL."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import select, update

from dicom_node.admin import actions, exams
from dicom_node.hl7 import inbox
from dicom_node.settings import Settings
from dicom_node.site import Site
from storage import (
    analyses,
    backup,
    deliveries,
    filings,
    leases,
    messages,
    orders,
    patients,
    revisions,
    searches,
    signatures,
    studies,
)
from storage.database import SCHEMA
from storage.errors import NotAllowed
from storage.expected import ExpectedSeries
from storage.lifecycle import DeliveryEvent, ExamEvent
from storage.patients import PatientId
from storage.retention import delete_old_images
from storage.searches import Outcome
from storage.spool import Spool, study_key
from storage.tables.base import Base
from storage.tables.exams import Delivery, Revision, Study
from storage.tables.messages import Filing, ImagedName, Message, Order, Registration
from storage.tables.states import Errand
from tests.support import needs
from tests.support.interfaces import merge, order
from tests.support.servers import Postgres


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server.start()


def open_site(folder, url=None):
    pacs = {"ae_title": "PACS", "host": "127.0.0.1", "port": 1}
    return Site.open(Settings(node={"data_dir": folder, "database_url": url}, pacs=pacs, retention={"image_days": 0}))


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    made = open_site(
        tmp_path / "data", request.getfixturevalue("postgres").url if request.param == "postgresql" else None
    )
    with made.database.writing() as session:
        for table in Base.metadata.sorted_tables:
            session.execute(table.delete())
    yield made
    made.database.engine.dispose()


def arrive(site, study_uid="1.2", patient="A", content=b"image", backfill=False):
    key, subject = study_key(study_uid, patient.encode()), studies.Subject(study_uid, patient, day=date(2026, 1, 2))
    site.spool.store("routed", key, "1.2.3", [content], ct=True)
    if backfill:
        studies.note_backfill(site.database, key, subject, deliver=False)
    return studies.note_quiet(site.database, key, subject, site.spool.listing(key))


def report(site):
    lease = leases.claim(site.database, "worker")
    number = len(revisions.of_study(site.database, studies.get(site.database, lease.study_id).study_uid)) + 1
    with leases.holding(site.database, lease) as (session, study):
        folder = site.spool.store_results(study.key, {"sr": b"."})
        fields = {"created_at": 0, "basis": "", "findings": "{}", "sr_series_uid": "1", "sr_instance_uid": "1"}
        assert revisions.stands(session, study)
        revisions.settle(session, study, ExamEvent.REPORTED, None)
        revisions.add(session, study, Revision(number=number, folder=folder, **fields), ["PACS", "OTHER"])
        study.category, study.series_uid, study.search_due_at = "3", "1", None


def column(site, attribute):
    with site.database.reading() as session:
        return list(session.scalars(select(attribute).order_by(attribute.class_.id)))


def deliver_all(site, event=DeliveryEvent.STORED):
    for name in deliveries.due_destinations(site.database):
        deliveries.finish(site.database, deliveries.claim(site.database, name), event, transaction_uid=name)


def test_of_two_who_sign_at_once_one_does_and_it_is_filed_once_even_from_a_backup(site, tmp_path):
    exam = arrive(site)
    report(site)
    assert [one["id"] for one in exams.worklist(site, 9)] == [exam]

    def sign(category):
        signed = signatures.Signed("{}", "{}", category, "", "1", f"1.{category}")
        with suppress(NotAllowed):
            return signatures.sign(site.database, exam, 1, signed, ["PACS"], "tester") and category

    with ThreadPoolExecutor(2) as pool:
        (category,) = filter(None, pool.map(sign, "23"))
    assert (exams.worklist(site, 9), exams.search(site)[0]["lung_rads"]) == ([], category)
    backup.back_up(site.database, site.spool, tmp_path / "backup")
    restored = open_site(tmp_path / "restored")
    backup.restore(restored.database, restored.spool, tmp_path / "backup")
    for database in (site.database, restored.database):
        assert leases.waiting(database, 9) == {(exam, 2, 0)}
        claimed = signatures.claim(database)
        assert (signatures.claim(database), deliveries.due_destinations(database)) == (None, set())
        assert [signatures.note_files(database, claimed, folder, None) for folder in "ab"] == [True, False]
        assert deliveries.claim(database, "PACS").folder == "a"


def test_messages_merges_and_orders_go_into_a_backup_and_out_with_a_purge(site, tmp_path):
    def tell(site):
        claimed = deliveries.claim(site.database, "OTHER")
        messages.accepted(site.database, claimed, outgoing := messages.begin(site.database, claimed))
        return outgoing.message.patient_id, outgoing.message.status

    exam = arrive(site)
    report(site)
    assert (tell(site), filings.begin(site.database, deliveries.claim(site.database, "PACS"), takes_notes=True)) == (
        ("A", "preliminary"),
        0,
    )
    for text in (merge("B^^^MAIN||New^Name", "A^^^MAIN"), order("B^^^MAIN", "1")):
        assert b"MSA|AA" in inbox.answer(site, text.encode(), "127.0.0.1", "ASCII")
    analyses.put(site.database, orders.OrderId(orders.claim_search(site.database).order.id), "voxels", "1", "found")
    actions.act(site, "dismiss", exam, "admin")
    backup.back_up(site.database, site.spool, tmp_path / "backup")
    restored = open_site(tmp_path / "restored")
    backup.restore(restored.database, restored.spool, tmp_path / "backup")
    for one in (site, restored):
        assert (tell(one), analyses.get(one.database, "voxels", "1")) == (("A", "withdrawn"), "found")
        assert deliveries.claim(one.database, "PACS").errand == Errand.REJECTION_NOTE
        actions.purge(one, "B", None, "admin")
        assert [column(one, table.id) for table in (Message, Filing, Order, Registration, ImagedName)] == [[]] * 5


def test_the_migrations_make_the_tables(site):
    with site.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    assert ScriptDirectory(str(needs.ROOT / "storage/migrations")).get_current_head() == SCHEMA


def test_each_study_goes_to_one_worker_and_backfill_waits(site):
    old = arrive(site, "9.9", backfill=True)
    today = [arrive(site, f"1.{n}") for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert (
            sorted(lease.study_id for lease in pool.map(lambda n: leases.claim(site.database, f"w{n}"), today)) == today
        )
    assert leases.claim(site.database, "last").study_id == old
    assert leases.claim(site.database, "idle") is None


def test_work_is_void_once_its_lease_has_passed_on_or_new_images_came(site):
    arrive(site)
    first = leases.claim(site.database, "slow")
    with site.database.writing() as session:
        session.execute(update(Study).values(due_at=0))
    second = leases.claim(site.database, "other")
    with pytest.raises(leases.LeaseLost), leases.holding(site.database, first):
        pass
    arrive(site, content=b"corrected")
    with pytest.raises(leases.LeaseLost), leases.holding(site.database, second):
        pass
    assert column(site, Study.state) == ["queued"]


def test_the_same_images_again_change_nothing_and_a_superseded_revision_is_never_sent(site):
    arrive(site)
    report(site)
    arrive(site)
    assert column(site, Study.state) == ["reported"]
    claimed = deliveries.claim(site.database, "PACS")
    arrive(site, content=b"late")
    report(site)
    assert not deliveries.is_wanted(site.database, claimed)
    assert column(site, Delivery.state) == ["superseded", "superseded", "pending", "pending"]


def test_a_corrected_patient_withdraws_the_first(site):
    arrive(site, patient="WRONG")
    report(site)
    time.sleep(0.02)  # a file's time is coarse
    arrive(site, patient="RIGHT")
    report(site)
    assert (column(site, Study.state), column(site, Revision.number)) == (["withdrawn", "reported"], [1, 2])
    assert column(site, Delivery.state)[:2] == ["superseded", "superseded"]
    arrive(site, patient="WRONG", content=b"encoded anew")
    assert column(site, Study.state) == ["withdrawn", "reported"]
    actions.act(site, "reinstate", column(site, Study.id)[0], "admin")
    assert column(site, Study.state) == ["queued", "withdrawn"]


def test_the_stored_digest_of_a_subject_never_changes():
    subject = studies.Subject("1.2", "A", "B", "Näme", date(1960, 1, 2), "F", "7", "Chest", date(2026, 1, 2))
    assert [subject.digest, studies.Subject("1.2").digest] == ["1f7ff985bca63838660270ea", "af7cdcb448a96f079a67cbc9"]


def test_merges_are_undone_in_any_order(site):
    a, b, c, d = (PatientId(name, "") for name in "ABCD")
    with site.database.writing() as session:
        for pair in ((a, b), (c, d), (b, c)):
            patients.merge(session, *pair)
        assert set(patients.aliases(session, d)) == {a, b, c, d}
        assert patients.unmerge(session, a, c) and not patients.unmerge(session, a, d)
        assert [patients.aliases(session, who) for who in (a, c)] == [[a, b], [c, d]]


def test_delivery_backs_off_for_a_week_and_then_fails_in_sight(site):
    exam = arrive(site)
    report(site)
    for days, state in ((6.9, "pending"), (7.1, "failed")):
        with site.database.writing() as session:
            session.execute(update(Delivery).values(started_at=time.time() - days * 86400, due_at=0))
        deliveries.try_later(site.database, deliveries.claim(site.database, "PACS"), "It is down.")
        assert column(site, Delivery.state) == [state, "pending"]
        assert state == "failed" or column(site, Delivery.due_at)[0] == pytest.approx(time.time() + 600, abs=30)
    assert [found["id"] for found in exams.search(site, state="attention")] == [exam]
    actions.act(site, "retry", exam, "admin")
    assert deliveries.due_destinations(site.database) == {"PACS", "OTHER"}


def test_what_a_destination_does_not_commit_to_is_sent_again(site):
    arrive(site)
    report(site)
    deliver_all(site)
    deliveries.note_commitment(site.database, "PACS", safe=False)
    deliveries.note_commitment(site.database, "OTHER", safe=True)
    assert column(site, Delivery.state) == ["pending", "committed"]


def test_an_archive_that_answers_at_last_queues_the_study_again(site):
    exam = arrive(site)
    assert searches.claim(site.database, []) == [exam]
    searches.finish(site.database, studies.get(site.database, exam), Outcome("It is down."))
    report(site)
    searches.finish(site.database, studies.get(site.database, exam), Outcome("It is still down."))
    assert column(site, Study.state) == ["reported"]
    searches.finish(site.database, studies.get(site.database, exam), Outcome(gained=True))
    assert column(site, Study.state) == ["queued"]


def test_images_are_deleted_only_after_delivery(site):
    arrive(site)
    report(site)
    delete_old_images(site.database, site.spool, 0)
    assert site.spool.keys("routed")
    deliver_all(site)
    delete_old_images(site.database, site.spool, 0)
    assert (site.spool.keys("routed"), column(site, Revision.findings)) == ([], ["{}"])


def test_a_studys_first_image_is_stored_though_retention_takes_its_empty_folder(site, monkeypatch):
    def sweep_once(_descriptor):
        monkeypatch.undo()
        delete_old_images(site.database, site.spool, 7)
        assert site.spool.keys("routed") == []

    monkeypatch.setattr(os, "fsync", sweep_once)
    site.spool.store("routed", "a-b", "1", [b"image"], ct=True)
    assert [path.read_bytes() for path in site.spool.images("routed", "a-b")] == [b"image"]


def test_a_failed_exams_images_follow_the_policy(site):
    arrive(site)
    with leases.holding(site.database, leases.claim(site.database, "worker")) as (session, study):
        revisions.settle(session, study, ExamEvent.FAILED, "It failed.")
    for days, kept in ((1, 1), (0, 0)):
        delete_old_images(site.database, site.spool, days)
        assert len(site.spool.keys("routed")) == kept


def test_a_restore_takes_up_the_images_that_the_spool_still_has(site, tmp_path):
    source = open_site(tmp_path / "source")
    for study_uid in ("1.1", "1.2"):
        arrive(source, study_uid)
        report(source)
    arrive(source, "1.3")
    backup.back_up(source.database, source.spool, tmp_path / "backup")
    for study_uid, content in (("1.1", b"image"), ("1.2", b"a part"), ("1.3", b"image")):
        site.spool.store("routed", study_key(study_uid, b"A"), "1.2.3", [content], ct=True)
    backup.restore(site.database, site.spool, tmp_path / "backup")
    assert (column(site, Study.state)[2], column(site, Study.pruned)) == ("queued", [False, True, False])
    assert searches.claim(site.database, []) == [3]


def test_a_purge_takes_one_patient_whole(site):
    for study_uid, patient in (("1.1", "MARKED%"), ("1.2", "MARKED%"), ("1.3", "MARKEDB")):
        arrive(site, study_uid, patient)
        report(site)
    assert len(exams.search(site, "marked%")) == 2
    assert actions.purge(site, "MARKED%", None, "admin") == "Purged 2 exam(s)."
    assert (column(site, Study.patient_id), len(column(site, Delivery.id))) == (["MARKEDB"], 2)
    assert [len(list((site.spool.root / area).iterdir())) for area in ("routed", "results")] == [1, 1]
    assert not any(b"MARKED%" in path.read_bytes() for path in site.spool.root.glob("node.sqlite*"))


def test_a_backup_restores_into_either_database(site, tmp_path):
    source = open_site(tmp_path / "source")
    exam = arrive(source)
    report(source)
    arrive(source, "1.3")
    assert (
        backup.back_up(source.database, source.spool, tmp_path / "backup")
        == backup.restore(site.database, site.spool, tmp_path / "backup")
        == 2
    )
    assert exams.details(site, exam)["follow_up"] == "2026-07-03"
    assert (site.spool.results(column(site, Revision.folder)[0]) / "sr").read_bytes() == b"."
    assert column(site, Study.state) == ["reported", "failed"]
    assert arrive(site, "1.4") > exam + 1
    with pytest.raises(NotAllowed, match="already holds"):
        backup.restore(site.database, site.spool, tmp_path / "backup")


def test_an_image_costs_one_sync_and_a_torn_one_is_set_aside(tmp_path, monkeypatch):
    spool, synced = Spool(tmp_path), []
    spool.store("routed", "a-b", "1", [b"first"], ct=True)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    spool.store("routed", "a-b", "2", [b"sec", b"ond"], ct=True)
    assert synced == [6]
    torn, whole = spool.images("routed", "a-b")
    torn.write_bytes(bytes(torn.stat().st_size))
    assert spool.set_torn_aside("routed", "a-b") == 1
    assert spool.images("routed", "a-b") == [whole]


@pytest.mark.parametrize(
    ("labels", "asked_for"),
    [
        ([False, False], [True, False]),
        ([False, True], [True, False]),
        ([True, False], [True, False]),
        ([True, True], [True, True]),
    ],
)
def test_a_study_routed_during_its_own_retrieval_still_counts_as_routed(labels, asked_for, tmp_path):
    expected = ExpectedSeries(Spool(tmp_path), "1", "1.2")
    request = expected.request()
    assert [expected.accounts_for("1.2.3", moved=labelled, labelled=labelled) for labelled in labels] == asked_for
    request.close()
    assert not expected.accounts_for("1.2.4", moved=False, labelled=False)
