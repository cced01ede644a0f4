"""Recall, its alerts and the programme's figures, on SQLite and on PostgreSQL."""

import csv
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from scipy import stats
from sqlalchemy import func, select, update

from dicom_node.admin import actions, exams
from dicom_node.programme import entries, recall
from dicom_node.programme.alerts import keep_up
from dicom_node.programme.figures import Rate, figures
from dicom_node.programme.standings import catch_up
from dicom_node.settings import Programme, Review
from storage import backup, clock, leases, patients, revisions, studies
from storage.errors import NotAllowed
from storage.lifecycle import ExamEvent, advance_exam
from storage.patients import PatientId
from storage.programme import alerts
from storage.tables.base import Base
from storage.tables.exams import Alias, SignedRecord, Study
from storage.turns import take_turn
from tests.support.console import console, quick_hashes
from tests.support.programme import Coordinator, Webhook, ago, file_exam, findings_of, settle, sign
from tests.test_storage import open_site, postgres, site  # noqa: F401 - fixtures

# ruff: noqa: F811 - a fixture is named again by each test that takes it


@pytest.fixture
def carla(site, monkeypatch):
    quick_hashes(monkeypatch)
    return Coordinator(site)


@pytest.fixture
def hook():
    offset = clock.offset()
    with Webhook() as server:
        yield server
    clock.follow(offset)


def act(site, action, exam, *values):
    actions.act(site, action, exam, "tester", *values)
    settle(site)


def due(carla):
    """In how many days, by patient ID."""
    return {who: (date.fromisoformat(row["due"]) - date.today()).days for who, row in carla.listed().items()}


def configured(site, hook, **sections):
    sections["programme"] = Programme(webhook=hook.url, console_url="https://ldct.example.org")
    return replace(site, settings=site.settings.model_copy(update=sections))


def test_each_category_is_due_in_its_time_and_overdue_after_the_grace(site, carla):
    for category in ("0", "1", "2", "3", "4A", "4B", "4X", "refused"):
        file_exam(site, category, ago(30), category)
    file_exam(site, "late", ago(31), "4B")
    file_exam(site, "never screened", ago(400), "4B", "diagnostic")
    assert list(due(carla).items()) == [
        *(("4X", -30), ("late", -31), ("4B", -30), ("4A", 61)),
        *(("0", 0), ("refused", 0), ("3", 152), ("2", 335), ("1", 335)),
    ]
    assert list(carla.listed("overdue")) == ["late"]
    assert recall.counts(site) == {"due": 5, "overdue": 1, "open": 9, "ended": 0}
    for _ in range(2):
        file_exam(site, "", ago(5), "4A")
    assert recall.counts(site)["open"] == 11, "exams without an ID are no one patient's"


def test_only_a_follow_up_that_stands_closes_the_entry(site, carla):
    def in_csv():
        return {int(row["id"]): row["follow_up"] for row in csv.DictReader("".join(exams.as_csv(site)).splitlines())}

    first = file_exam(site, "A", ago(300), "4A")
    refused = file_exam(site, "A", ago(200), "refused")
    assert in_csv() == {first: str(ago(209)), refused: ""}
    second = file_exam(site, "A", ago(100), "3")
    older = file_exam(site, "A", ago(700), "4B", backfill=True)
    same_day = file_exam(site, "A", ago(100), "1")
    assert in_csv() == {first: "", refused: "", second: str(ago(-82)), older: "", same_day: ""}
    assert exams.details(site, first)["follow_up"] is None
    act(site, "dismiss", second)
    assert due(carla) == {"A": 265}
    with site.database.writing() as session:
        revisions.withdraw(session, leases.locked(session, same_day), "Rejected.")
    assert due(carla) == {"A": -209}
    actions.act(site, "reinstate", second, "tester")
    assert due(carla) == {"A": 82}, "also while it is assessed again"
    act(site, "delete", second)
    assert due(carla) == {"A": -209}


def test_a_screen_that_was_not_analysed_leaves_nobody_off_the_list(site, carla):
    exam, failed = file_exam(site, "A", ago(100), "refused"), file_exam(site, "B", ago(1), "refused")
    with site.database.writing() as session:
        for event in (ExamEvent.REQUESTED, ExamEvent.FAILED):
            advance_exam(leases.locked(session, failed), event)
    file_exam(site, "no screen", ago(100), "refused", description="CT pulmonary angiogram")
    carla.record(file_exam(site, "ill", ago(300), "4B"), "diagnosis", "lung cancer", ago(200))
    file_exam(site, "ill", ago(100), "refused")
    assert (due(carla), list(carla.listed("overdue")), figures(site).screens) == ({"A": -70, "B": 29}, ["A"], 1)
    assert "none: not analysed" in carla.get("/programme/").text
    assert "was not analysed" in carla.get(f"/programme/exams/{exam}").text
    carla.record(exam, "plan", day=ago(-200), note="Read by eye as category 2.")
    assert due(carla)["A"] == 200
    file_exam(site, "A", ago(0), "3")
    assert due(carla)["A"] == 182


def test_the_exams_do_not_wait_for_recall_to_be_derived(site):
    first, second = file_exam(site, "A", ago(300), "4A"), file_exam(site, "A", ago(100), "3")
    with site.database.writing() as session:  # as the first derivation holds the database, after an upgrade
        take_turn(session)
        assert [one["follow_up"] for one in exams.search(site)] == [str(ago(-82)), None]
        assert [exams.details(site, exam)["follow_up"] for exam in (second, first)] == [str(ago(-82)), None]


def test_recall_follows_the_signed_category_and_a_plan_lapses_with_it(site, carla):
    exam = file_exam(site, "A", ago(10), "4A")
    sign(site, exam, reject=["2.25.0"])
    assert due(carla) == {"A": 355}
    carla.record(exam, "plan", day=ago(-500), note="Abroad until then.")
    assert due(carla) == {"A": 500}
    sign(site, exam, category="4B", reason="It looks worse than it measures.")
    assert due(carla) == {"A": -10}
    assert "no longer in force" in carla.patient(exam)["entries"][0]["value"]


def test_a_work_up_leaves_the_patient_on_the_list_until_something_is_decided(site, carla):
    exam = file_exam(site, "A", ago(100), "4B")
    file_exam(site, "A", ago(90), "4B", "diagnostic")
    assert (due(carla), carla.listed()["A"]["advice"]) == ({"A": -60}, "Decide the next step")
    carla.record(exam, "biopsy", "inconclusive", ago(50))
    assert due(carla) == {"A": -20}
    carla.record(exam, "diagnosis", "benign", ago(40))
    assert due(carla) == {"A": 275}
    carla.record(exam, "biopsy", "malignant", ago(5))
    assert (due(carla), carla.listed("ended")["A"]["closed_by"]) == ({}, "lung cancer")

    file_exam(site, "early", ago(20), "3")
    file_exam(site, "early", ago(10), "2", "diagnostic")
    file_exam(site, "routine", ago(380), "2")
    file_exam(site, "routine", ago(10), "2", "diagnostic")
    file_exam(site, "surprise", ago(50), "1")
    file_exam(site, "surprise", ago(10), "4B", "diagnostic")
    assert due(carla) == {"early": 162, "routine": 355, "surprise": 20}


def test_leaving_takes_a_reason_and_a_later_screen_brings_the_patient_back(site, carla):
    exam = file_exam(site, "A", ago(500), "2")
    carla.record(exam, "letter", "sent", ago(90))
    carla.record(exam, "call", "no answer", ago(80))
    assert [carla.listed()["A"][name] for name in ("contacts", "last_contact")] == ["2", str(ago(80))]
    for reason in ("", "other"):
        assert carla.post(f"/programme/exams/{exam}/entries", kind="left", value=reason).status_code == 400
    carla.record(exam, "left", "declined", ago(70))
    assert (due(carla), carla.listed("ended")["A"]["closed_by"]) == ({}, "declined")
    later = file_exam(site, "A", ago(1), "3")
    assert (due(carla), carla.listed()["A"]["contacts"]) == ({"A": 181}, "0")
    act(site, "dismiss", later)
    stranger, entry = file_exam(site, "B", ago(1), "4B", "diagnostic"), carla.patient(exam)["entries"][0]["entry"]
    carla.post(f"/programme/exams/{stranger}/entries/{entry}/remove")
    assert due(carla) == {}
    carla.post(f"/programme/exams/{exam}/entries/{entry}/remove")
    assert due(carla) == {"A": -135}


def test_a_merge_joins_and_unlinking_parts_and_a_purge_leaves_nothing(site, carla, hook):
    old, new = file_exam(site, "OLD", ago(300), "4A"), file_exam(site, "NEW", ago(100), "4B")
    carla.record(old, "call", "reached", note="Secret")
    act(site, "link", new, "OLD")
    carla.record(new, "smoking", "former", pack_years="32,5")
    assert due(carla) == {"NEW": -100}
    assert [one["value"] for one in carla.patient(old)["entries"]] == ["former, 32.5 pack-years", "reached"]
    assert [one["exam"] for one in recall.listed(site, "due", "old")] == [new]
    act(site, "unlink", new, "OLD")
    assert due(carla) == {"NEW": -100, "OLD": -209}
    assert [[one["kind"] for one in carla.patient(exam)["entries"]] for exam in (old, new)] == [["call"], ["smoking"]]
    with site.database.writing() as session:  # by plain SQL, which knows nothing of recall
        for table in (Alias, Study):
            session.execute(update(table).where(table.patient_id == "OLD").values(patient_id="RENAMED"))
    assert due(carla) == {"NEW": -100, "RENAMED": -209}
    keep_up(configured(site, hook))
    assert len(hook.told) == 3
    for who in ("NEW", "RENAMED"):
        actions.purge(site, who, None, "tester")
    with site.database.reading() as session:
        for name in ("entries", "standings", "scanners", "alerts"):
            assert session.scalar(select(func.count()).select_from(Base.metadata.tables[name])) == 0
    assert "Secret" not in str(exams.audit_trail(site, 1000))


def test_a_backup_carries_the_programme(site, carla, hook, tmp_path):
    carla.record(file_exam(site, "A", ago(10), "4B", scanner="One"), "call", "booked", note="Für Montag")
    keep_up(configured(site, hook))
    exam = file_exam(site, "B", ago(10), "3")  # not derived yet
    backup.back_up(site.database, site.spool, tmp_path / "backup")
    before = recall.listed(site, "open"), recall.patient(site, exam - 1)
    with site.database.writing() as session:
        session.execute(Study.__table__.delete())
    backup.restore(site.database, site.spool, tmp_path / "backup")
    assert (recall.listed(site, "open"), recall.patient(site, exam - 1)) == before
    keep_up(configured(site, hook))
    assert len(hook.told) == 1


def test_an_alert_is_retried_until_it_is_taken_and_then_never_sent_again(site, carla, hook):
    exam = file_exam(site, "ID-4711", ago(1), "4X", patient_name="Muster^Erika", accession="ACC-9")
    file_exam(site, "calm", ago(1), "4A")
    file_exam(site, "past", ago(900), "4B", backfill=True)
    keep_up(site)
    site = configured(site, hook)
    for hook.status in (500, 302):
        keep_up(site)
        keep_up(site)
        clock.follow(clock.offset() + 10)
    assert len(hook.tried) == 2, "it pauses between tries, and follows no redirect"
    page = console(site).test_client().get("/programme/", headers=carla.headers).text
    assert "1 alert(s) wait for the webhook. It answered with status 302." in page
    hook.status = 200
    with ThreadPoolExecutor(3) as nodes:
        list(nodes.map(keep_up, [site] * 3))
    sign(site, exam)
    clock.follow(clock.offset() + 3600)
    keep_up(site)
    link = f"https://ldct.example.org/programme/exams/{exam}"
    text = f"A screen is Lung-RADS 4X (not signed yet): {link}"
    assert hook.told == [{"id": hook.tried[0]["id"], "event": "very-suspicious", "link": link, "text": text}]
    assert "secret-path" not in str(exams.audit_trail(site, 100))

    copy = file_exam(site, "ID-4711", ago(1), "4X")
    with site.database.writing() as session:
        revisions.replace(session, leases.locked(session, exam), leases.locked(session, copy), "It came again.")
    keep_up(site)
    assert len(hook.told) == 1


def test_an_alert_holds_only_while_its_cause_does(site, carla, hook):
    exam, lowered = file_exam(site, "A", ago(400), "2"), file_exam(site, "B", ago(1), "4B")
    hook.status, alerting = 503, configured(site, hook)
    keep_up(alerting)
    sign(site, lowered, category="2", reason="A scar.")
    hook.status = 200
    clock.follow(clock.offset() + 10)
    keep_up(alerting)
    sign(site, exam, category="3", reason="Still overdue.")
    keep_up(alerting)
    assert [one["event"] for one in hook.told] == ["overdue"]

    carla.record(exam, "plan", day=ago(-10), note="Booked.")
    for days, told in ((40, 0), (41, 1), (90, 1)):
        causes = alerts.Causes(ago(-days), 30, ("4B", "4X"), only_signed=False)
        catch_up(site)
        alerts.raise_new(site.database, causes)
        if claimed := alerts.claim(site.database, causes):
            alerts.finish(site.database, claimed, None)
        assert sum("told: overdue" in one["text"] for one in exams.audit_trail(site, 100)) == 1 + told

    unsigned, strict = file_exam(site, "C", ago(1), "4B"), configured(site, hook, review=Review(send_preliminary=False))
    keep_up(configured(site, hook, node=site.settings.node.model_copy(update={"shadow": True})))
    keep_up(strict)
    assert len(hook.told) == 1
    sign(site, unsigned)
    keep_up(strict)
    assert hook.told[-1]["text"].startswith("A screen is Lung-RADS 4B (signed)")


def test_the_figures_follow_their_definitions(site, carla):
    def patient(name, *screens):
        return min(file_exam(site, name, date.fromisoformat(day), *rest) for day, *rest in screens)

    carla.record(patient("found", ("2022-01-31", "4B")), "biopsy", "malignant", "2022-04-30")
    carla.record(patient("just within", ("2022-03-01", "4A")), "diagnosis", "lung cancer", "2023-03-01")
    carla.record(patient("too late", ("2022-03-01", "3")), "diagnosis", "lung cancer", "2023-03-02")
    carla.record(patient("missed", ("2022-03-01", "1"), ("2023-01-01", "4X")), "diagnosis", "lung cancer", "2022-09-01")
    carla.record(patient("died", ("2022-03-01", "2")), "left", "died", "2022-12-01")
    patient("steady", ("2021-03-01", "3"), ("2021-12-01", "2"), ("2023-03-02", "4B"), ("2023-04-01", "0"))
    other = patient("other cancer", ("2022-03-01", "4X"), ("2022-03-20", "4X", "diagnostic"))
    carla.record(other, "biopsy", "malignant", "2022-04-01")
    carla.record(other, "diagnosis", "other cancer", "2022-04-10")
    carla.record(patient("recent", (str(ago(30)), "4B")), "diagnosis", "lung cancer", ago(1))
    assert carla.figures() == {
        "Positive screens, at baseline": (6, 8),
        "Positive screens, later": (1, 2),
        "Positive predictive value": (2, 6),
        "False-positive rate, at baseline": (3, 4),
        "False-positive rate, later": (1, 2),
        "All categories": (4, 8),
        "1 or 2, within 15 months": (1, 2),
        "3, within 9 months": (1, 2),
        "4A, within 5 months": (0, 1),
        "4B or 4X, within 3 months": (2, 3),
    }
    found = figures(site)
    assert (found.screens, found.incomplete, found.too_recent) == (11, 1, Rate(1, 1))
    assert figures(site, "2021").positive_by_month == {"2021-03": Rate(1, 1), "2021-12": Rate(0, 1)}


@pytest.mark.parametrize(("count", "of"), [(0, 1), (3, 17), (40, 40), (1060, 10_000)])
def test_an_interval_is_wilsons(count, of):
    assert Rate(count, of).interval == pytest.approx(
        stats.binomtest(count, of).proportion_ci(method="wilson"), abs=1e-6
    )


def test_the_node_is_held_against_its_radiologists_by_month_and_scanner(site):
    march, april = date(2025, 3, 31), date(2025, 4, 1)
    sign(site, file_exam(site, "A", march, "3", scanner="One"), reject=["2.25.0"])
    sign(site, file_exam(site, "B", april, "3", scanner="One"), category="4A", reason="Ragged.")
    signed = sign(site, exam := file_exam(site, "C", april, "2", scanner="Two"))
    file_exam(site, "unsigned", april, "4B", scanner="Two")
    added = signed.nodules[0].model_copy(update={"tracking_uid": "2.25.9", "number": 2, "added": True})
    with site.database.writing() as session:
        amended = signed.model_copy(update={"nodules": (*signed.nodules, added)}).model_dump_json()
        session.execute(update(SignedRecord).filter_by(study_id=exam).values(findings=amended, signed_at=1))

    def counts(groups):
        return {one.group: (one.rejected, one.added, one.changed, one.raised) for one in groups}

    assert counts(figures(site).by_scanner) == {
        "One": (Rate(1, 4), Rate(0, 3), Rate(2, 2), 1),
        "Two": (Rate(0, 1), Rate(1, 2), Rate(0, 1), 0),
    }
    assert counts(figures(site).by_month) == {
        "2025-03": (Rate(1, 2), Rate(0, 1), Rate(1, 1), 0),
        "2025-04": (Rate(0, 3), Rate(1, 4), Rate(1, 2), 1),
    }
    assert list(counts(figures(site, scanner="Two").by_month)) == ["2025-04"]


PATIENTS, ANY, DAYS_AGO = st.sampled_from("ABC"), st.integers(0, 99), st.sampled_from([0, 100, 100, 200, 400, 800])
INTERVALS = {"4B": 0, "4A": 91, "0": 30, "3": 182, "2": 365}  # of two exams on one day, the first here counts


class Register(RuleBasedStateMachine):
    """Whatever happens in whatever order, each patient is due by their latest screen that stands, unless they left."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.site, self.exams, self.left = open_site(self.folder), {}, []

    def teardown(self):
        self.site.database.engine.dispose()
        shutil.rmtree(self.folder)

    def pick(self, which):
        return list(self.exams)[which % len(self.exams)] if self.exams else 0

    def ids_of(self, who):
        return {alias.patient_id for alias in patients.aliases_of(self.site.database, PatientId(who, ""))}

    @initialize()
    def begin(self):
        for who, days in (("A", 400), ("B", 200)):
            self.screen(who, days, "3", False)

    @rule(who=PATIENTS, days=DAYS_AGO, category=st.sampled_from([*INTERVALS, "refused"]), backfill=st.booleans())
    def screen(self, who, days, category, backfill):
        exam = file_exam(self.site, who, ago(days), category, backfill=backfill)
        self.exams[exam] = who, ago(days), findings_of(category).lung_rads

    @rule(which=ANY, category=st.sampled_from(list(INTERVALS)))
    def sign(self, which, category):
        settle(self.site)
        if (exam := self.pick(which)) and self.exams[exam][2]:
            with suppress(NotAllowed):
                sign(self.site, exam, category=category, reason="By eye.")
                self.exams[exam] = *self.exams[exam][:2], category

    @rule(
        which=ANY, action=st.sampled_from(["link", "link", "unlink", "dismiss", "reinstate", "delete"]), other=PATIENTS
    )
    def act(self, which, action, other):
        with suppress(NotAllowed):
            actions.act(self.site, action, exam := self.pick(which), "tester", other)
            if action == "delete":
                del self.exams[exam]

    @rule(which=ANY, days=DAYS_AGO)
    def leave(self, which, days):
        if exam := self.pick(which):
            entries.record(self.site, exam, "left", "declined", ago(days), "", "", "carla", "carla")
            self.left.append((self.exams[exam][0], ago(days)))

    @rule(who=PATIENTS)
    def purge(self, who):
        gone = self.ids_of(who)
        with suppress(NotAllowed):
            actions.purge(self.site, who, None, "tester")
        self.exams = {exam: facts for exam, facts in self.exams.items() if facts[0] not in gone}
        self.left = [one for one in self.left if one[0] not in gone]

    @invariant()
    def recall_is_what_the_exams_say(self):
        standing = [
            facts for exam, facts in self.exams.items() if studies.get(self.site.database, exam).state != "dismissed"
        ]
        expected = {}
        for ids in {frozenset(self.ids_of(who)) for who, _, _ in standing}:
            theirs = [(day, category) for who, day, category in standing if who in ids]
            last = max((day for day, category in theirs if category), default=date.min)
            left = max((day for who, day in self.left if who in ids), default=date.min)
            if left < last:
                days = next(days for category, days in INTERVALS.items() if (last, category) in theirs)
                expected[ids] = str(last + timedelta(days))
            elif refused := [day for day, _ in theirs if day > left]:
                expected[ids] = str(min(refused) + timedelta(30))
        listed = recall.listed(self.site, "open")
        assert {frozenset(self.ids_of(one["patient_id"])): one["due"] for one in listed} == expected
        assert len(listed) == len(expected)
        assert {one["id"] for one in exams.search(self.site) if one["follow_up"]} == {
            one["exam"] for one in listed if one["analysed"]
        }


TestRegister = Register.TestCase
TestRegister.settings = settings(max_examples=8, stateful_step_count=20, suppress_health_check=list(HealthCheck))
