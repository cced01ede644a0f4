"""One patient through three years, as the PACS, the reporting system, the health record and the coordinator see it."""

from datetime import date

import pytest

from dicom_node.cohort.export import export
from dicom_node.demo import phantom
from dicom_node.demo.series import ct_series
from dicom_node.hl7.listener import Listener
from dicom_node.programme.alerts import keep_up
from inference.risk.model import RiskModel
from tests.conftest import SMALL
from tests.support.console import quick_hashes
from tests.support.interfaces import Medplum, merge, order
from tests.support.ports import free_port
from tests.support.programme import Coordinator, Webhook, read_table, sign, train_small
from tests.support.stepped import SteppedNode
from tests.support.studies import changed, impression, reports

_GOING_BY_THE_DAY = ("programme.recall", "programme.alerts", "programme.entries", "programme.figures", "cohort.export")


class World:
    """The node and all its peers. The calendar shows `today`."""

    def __init__(self, node, pacs, medplum, hook):
        self.node, self.pacs, self.medplum, self.hook = node, pacs, medplum, hook
        self.carla, self.seen = Coordinator(node.site), {}

    def hear(self, text):
        assert self.medplum.send(self.node.site.settings.hl7.port, text) == "AA"

    def news(self):
        """Lets the node finish, and gives what its peers have been told since the last look."""
        keep_up(self.node.run().site)
        told = {
            "pacs": [(one.PatientID, one.StudyDate[:4], one.VerificationFlag) for one in reports(self.pacs)],
            "hl7": [
                (one.patient, one.message["OBR.7"][:4], one.status, one.category) for one in self.medplum.messages()
            ],
            "webhook": [(one["event"], int(one["link"].rpartition("/")[2])) for one in self.hook.told],
        }
        before, self.seen = self.seen, told
        return {peer: fresh for peer, all_told in told.items() if (fresh := all_told[len(before.get(peer, ())) :])}

    def record(self):
        """The health record's reports, oldest first."""
        return [
            (
                self.medplum.get(one["subject"]["reference"])["identifier"][0]["value"],
                one["status"],
                one["conclusionCode"][0]["text"],
            )
            for one in sorted(self.medplum.search("DiagnosticReport"), key=lambda one: one["effectiveDateTime"])
        ]

    def recall(self):
        return {who: (row["lung_rads"], row["due"], row["status"]) for who, row in self.carla.listed().items()}


@pytest.fixture
def world(stepped, node, pacs, monkeypatch, tmp_path):
    class Calendar(date):
        @classmethod
        def today(cls):
            return made.today

    quick_hashes(monkeypatch)
    for module in _GOING_BY_THE_DAY:
        monkeypatch.setattr(f"dicom_node.{module}.date", Calendar)
    with Medplum(tmp_path / "medplum") as medplum, Webhook() as hook:
        interfaces = f"""
            [hl7]
            port = {free_port()}
            senders = ["127.0.0.1"]
            [[hl7.destinations]]
            host = "127.0.0.1"
            port = {medplum.start().hl7_port}
            [[fhir.destinations]]
            url = "{medplum.url}"
            [programme]
            webhook = "{hook.url}"
        """
        site = node.configure(pacs.port, interfaces).site
        made, listener = World(SteppedNode(site, stepped.pipeline), pacs, medplum, hook), Listener(site)
        yield made
        listener.stop()


def test_a_patient_through_three_years(world, prior_chest, chest, models, tmp_path):
    node, pacs, carla = world.node, world.pacs, world.carla
    baseline = ct_series(phantom.chest(phantom.PRIOR, exam=2, spacing=SMALL), date(2023, 3, 1), PatientID="OLD")
    first, second = changed(prior_chest, PatientID="OLD", StudyDate="20240304"), changed(chest, PatientID="NEW")

    # An order. The baseline, from before the node's time, is made ready and gets no report.
    world.today, pacs.objects = date(2024, 2, 20), baseline
    world.hear(order("OLD^^^MAIN", first[0].AccessionNumber, day="20240304"))
    assert (world.news(), world.record(), world.recall(), len(pacs.moves)) == ({}, [], {}, 1)

    # The screen finds both nodules stable, and the baseline is not fetched again.
    world.today = date(2024, 3, 4)
    pacs.route(first)
    assert world.news() == {"pacs": [("OLD", "2024", "UNVERIFIED")], "hl7": [("OLD", "2024", "R", "Lung-RADS 3")]}
    assert ("Compared with 2023-03-01" in impression(reports(pacs)[-1]), len(pacs.moves)) == (True, 1)
    assert world.record() == [("OLD", "preliminary", "Lung-RADS 3")]
    assert world.recall() == {"OLD": ("3", "2024-09-02", "upcoming")}

    # The radiologist signs it with another category, and recall follows.
    sign(node.site, 1, category="2", reason="Unchanged for a year.")
    assert world.news() == {"pacs": [("OLD", "2024", "VERIFIED")], "hl7": [("OLD", "2024", "F", "Lung-RADS 2")]}
    assert world.record() == [("OLD", "final", "Lung-RADS 2")]
    assert world.recall() == {"OLD": ("2", "2025-03-04", "upcoming")}
    node.delete_images()

    # She does not come back, until the coordinator calls.
    world.today = date(2025, 4, 3)
    assert (world.news(), world.recall()) == ({}, {"OLD": ("2", "2025-03-04", "due")})
    world.today = date(2025, 4, 4)
    assert (world.news(), world.recall()) == ({"webhook": [("overdue", 1)]}, {"OLD": ("2", "2025-03-04", "overdue")})
    carla.record(1, "letter", "sent")
    world.today = date(2026, 2, 1)
    carla.record(1, "call", "booked")
    assert (world.news(), carla.listed()["OLD"]["contacts"]) == ({}, "2")

    # The desk registers her anew, so the screen is read as a stranger's first.
    world.today = date(2026, 3, 10)
    pacs.route(second)
    assert world.news() == {"pacs": [("NEW", "2026", "UNVERIFIED")], "hl7": [("NEW", "2026", "R", "Lung-RADS 4A")]}
    assert world.recall() == {"NEW": ("4A", "2026-06-09", "upcoming"), "OLD": ("2", "2025-03-04", "overdue")}

    # The merge moves the signed report, and shows the growth.
    world.hear(merge("NEW^^^MAIN", "OLD^^^MAIN"))
    news = world.news()
    assert sorted(news.pop("hl7")) == [("NEW", "2024", "C", "Lung-RADS 2"), ("NEW", "2026", "R", "Lung-RADS 4B")]
    assert news == {"pacs": [("NEW", "2026", "UNVERIFIED")], "webhook": [("very-suspicious", 2)]}
    grown = world.medplum.messages(second[0].StudyInstanceUID)[-1]
    assert grown.value("CHANGE", 1, component=2) == "increased"
    assert [float(grown.value(code, 1)) for code in ("PRIOR-DIAMETER", "RID50155")] == pytest.approx([8, 12.5], abs=1)
    assert world.record() == [("NEW", "corrected", "Lung-RADS 2"), ("NEW", "preliminary", "Lung-RADS 4B")]
    assert world.recall() == {"NEW": ("4B", "2026-03-10", "due")}
    sign(node.site, 2)
    assert world.news() == {"pacs": [("NEW", "2026", "VERIFIED")], "hl7": [("NEW", "2026", "F", "Lung-RADS 4B")]}

    # The biopsy comes in a spreadsheet, under the old ID. It ends recall before she is overdue again.
    world.today = date(2026, 4, 2)
    assert "Imported 1 of 1" in carla.upload("MRN;Biopsy;Biopsy date\r\nOLD;Adenocarcinoma;01.04.2026\r\n").text
    world.today = date(2027, 3, 11)
    assert (world.news(), world.recall(), carla.listed("ended")["NEW"]["closed_by"]) == ({}, {}, "lung cancer")
    assert world.record() == [("NEW", "corrected", "Lung-RADS 2"), ("NEW", "final", "Lung-RADS 4B")]
    assert [carla.figures()[name] for name in ("Positive predictive value", "All categories")] == [(1, 1), (1, 2)]
    assert not any(word in str(world.hook.told) for word in ("OLD", "NEW", "Phantom"))

    # Her two signed screens are one patient's in the export, which trains a model.
    folder = tmp_path / "export"
    assert export(node.site, folder).left_out == {}
    earlier, later = read_table(folder / "cohort.csv")
    assert (earlier["label"], later["label"]) == ("0", "1")
    assert (later["patient"], later["prior"]) == (earlier["patient"], earlier["exam"])
    risk = RiskModel.load(train_small(folder, "nodule-net"), models.device)
    assert (risk.card.model, risk.card.exams, len(risk.members)) == ("nodule-net", 2, 1)
