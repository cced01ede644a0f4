"""Results on the disk: deflated, and deleted after their time without a loss."""

from io import BytesIO
from pathlib import Path

import pytest
from pydicom import dcmread, uid

from dicom_node.admin import actions, exams
from storage import backup, deliveries, signatures, studies
from storage.deflation import deflated, inflated
from storage.lifecycle import DeliveryEvent
from storage.old_results import delete_old_results
from tests.support import needs
from tests.support.servers import run
from tests.test_storage import arrive, deliver_all, open_site, postgres, report, site  # noqa: F401


def expire(site, days=0):  # noqa: F811
    delete_old_results(site.database, site.spool, days)


def pruned(site, exam):  # noqa: F811
    expire(site)
    return [revision.pruned for revision in studies.get(site.database, exam).reports]


def test_deflating_loses_no_byte(chest, tmp_path):
    chest[50].save_as(plain := BytesIO(), enforce_file_format=True)
    (path := tmp_path / "stored.dcm").write_bytes(stored := deflated(plain.getvalue()))
    assert inflated(stored) == inflated(plain.getvalue()) == plain.getvalue() != stored
    assert dcmread(path).PixelData == chest[50].PixelData
    assert "Deflated" in run(needs.program("dcmdump"), path, check=True).stdout


def test_nothing_that_is_still_to_be_delivered_or_signed_is_deleted(site):  # noqa: F811
    held_back = arrive(site, "1.1", "HELD", backfill=True)
    report(site)
    exam = arrive(site)
    report(site)
    assert pruned(site, exam) == [False]
    deliveries.finish(site.database, deliveries.claim(site.database, "PACS"), DeliveryEvent.STORED)
    deliver_all(site, DeliveryEvent.GIVEN_UP)
    actions.act(site, "close", exam, "tester")
    assert pruned(site, exam) == [False]
    signatures.sign(site.database, exam, 1, signatures.Signed("{}", "{}", "2", "", "1", "1.2"), ["PACS"], "tester")
    assert pruned(site, exam) == [False, False], "the signed one may yet be made from the first"
    signatures.note_files(site.database, signatures.claim(site.database), "made", None)
    deliver_all(site, DeliveryEvent.PARTLY_STORED)
    assert pruned(site, exam) == [True, False]
    actions.act(site, "close", exam, "tester")
    assert (pruned(site, exam), pruned(site, held_back)) == ([True, True], [False])
    assert exams.details(site, exam)["lung_rads"] == "2"


@pytest.mark.parametrize("stored_by", ["this version", "0.1.0"])
def test_a_results_life(stored_by, stepped, pacs, chest, tmp_path):
    def size():
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def resent():
        pacs.received.clear()
        stepped.act("resend", chest)
        return list(pacs.received)

    pacs.route(chest)
    before, first = stepped.run().shown(chest), list(pacs.received)
    folder, site = Path(before["results"]), stepped.site  # noqa: F811
    assert {one.file_meta.TransferSyntaxUID for one in first} <= {
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
    }
    assert size() < sum(len(one.get("PixelData", b"")) for one in first) / 3
    for path in folder.glob("*.dcm") if stored_by == "0.1.0" else ():
        path.write_bytes(inflated(path.read_bytes()))
    expire(site, days=1)
    assert resent() == first

    expire(site)
    after = stepped.shown(chest)
    assert (after["results"], after["results_deleted"], after["nodules"]) == (None, True, before["nodules"])
    assert size() < 100_000
    headers = site.spool.result_headers(stepped.study(chest).result.folder).glob("*.dcm")
    assert {dcmread(path).SOPInstanceUID for path in headers} == {one.SOPInstanceUID for one in first}
    assert resent() == first[-1:]
    assert "without its pictures" in actions.act(site, "resend", before["id"], "tester")

    backup.back_up(site.database, site.spool, tmp_path / "backup")
    restored = open_site(tmp_path / "restored")
    backup.restore(restored.database, restored.spool, tmp_path / "backup")
    assert len(list((restored.spool.root / "results").rglob("*.dcm"))) == len(first) + 1
    actions.purge(site, chest[0].PatientID, None, "tester")
    assert not folder.parent.exists()
