"""HL7, FHIR and DICOMweb fail, and the node is killed, while exams are reported, renamed and dismissed."""

import itertools
import json
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from benchmarks.faults.hospital import Hospital
from tests.support.interfaces import Gateway, Medplum, Ris, ack, exchange, merge, web_orthanc
from tests.support.ports import free_port
from tests.support.servers import until

MESSAGE_FAULTS = ("messages lost", "messages doubled", "messages out of order")
_MOODS = ("answers are lost", "turned away", "killed before the answer", "killed")


class Heard(NamedTuple):
    """A report, as a receiver took it."""

    identity: object  # the same for a repeat of the very same message
    patient: str
    revision: int
    category: str


class Receivers:
    """Medplum and a second Orthanc, each behind a stand-in that fails as `mood` says."""

    def __init__(self, hospital):
        enter, self.node = hospital.enter_context, hospital.node
        self.medplum = enter(Medplum(hospital.folder / "medplum")).start()
        self.vna = enter(web_orthanc(hospital.folder / "vna", self.node.port)).start()
        self.ris, self.ehr, self.web = (
            enter(Ris()),
            enter(Gateway(self.medplum.http_port)),
            enter(Gateway(self.vna.http_port)),
        )
        self.ris.answer, self.ehr.answer, self.web.answer = self._take_hl7, self._take_http, self._take_http
        self.port, self.mood, self.hits, self.bundles = free_port(), None, Counter(), defaultdict(list)

    @property
    def settings(self):
        return (
            f'[hl7]\nport = {self.port}\nsenders = ["127.0.0.1"]\n'
            f'[[hl7.destinations]]\nhost = "127.0.0.1"\nport = {self.ris.port}\n'
            f'[[fhir.destinations]]\nurl = "{self.ehr.base}/fhir"\n'
            f'[[dicomweb.destinations]]\nurl = "{self.web.base}/dicom-web"\n'
        )

    def _take_hl7(self, oru):
        def take():
            return ack(oru, exchange(self.medplum.hl7_port, oru.text)["MSA.1"])

        return self._as_the_mood_is(take, ack(oru, "AR")) or b""

    def _take_http(self, request, forward):
        def take():
            answer = forward(request)
            if request.path == "/fhir" and answer[0] == 200:
                patient, assessment, *_, report = (one["resource"] for one in json.loads(request.body)["entry"])
                revision, category = assessment["component"][0]["valueInteger"], report["conclusionCode"][0]["text"]
                study_uid = report["imagingStudy"][0]["identifier"]["value"].removeprefix("urn:oid:")
                self.bundles[study_uid].append(
                    Heard(request.body, patient["identifier"][0]["value"], revision, category)
                )
            return answer

        return self._as_the_mood_is(take, (503, "", b"")) if request.body else forward(request)

    def _as_the_mood_is(self, take, no):
        mood = self.mood
        self.hits[f"messages and objects that met: {mood or 'no fault'}"] += 1
        if mood == "turned away":
            return no
        answer = take()
        if mood == "killed before the answer" and (process := self.node.process):
            process.kill()
        return None if mood in ("answers are lost", "killed before the answer") else answer

    def faults(self, study_uid, expected):
        """`expected` is the patient and the category that should stand."""
        by_hl7 = [
            Heard(one.control_id, one.patient, int(one.value("REVISION")), one.category)
            for one in self.medplum.messages(study_uid)
        ]
        counts = judge(by_hl7, expected) + judge(self.bundles[study_uid], expected)
        reports = self.medplum.reports(study_uid)
        counts["messages doubled"] += len(reports) > 1
        counts["messages lost"] += (
            bool(self.bundles[study_uid]) and reports[0]["conclusionCode"][0]["text"] != expected[1]
        )
        return counts


def judge(heard, expected):
    """A dismissed exam may never have been heard of, and is withdrawn under whichever ID it was last sent."""
    steps = [one for one, _ in itertools.groupby(heard)]
    patient, category = expected
    if category == "Withdrawn":
        is_lost = bool(steps) and steps[-1].category != category
    else:
        is_lost = not steps or (steps[-1].patient, steps[-1].category) != expected
    order = [(one.category == "Withdrawn", one.patient == patient, one.revision) for one in steps]
    return Counter(
        {
            "messages lost": is_lost,
            "messages doubled": len(set(steps)) - len({one[1:] for one in steps}),
            "messages out of order": order != sorted(order) or len(set(steps)) < len(steps),
        }
    )


def interfaces(folder, rng, count):
    """In each round one fault meets an exam's first result, or the correction of the exam before it."""
    with Hospital(folder) as hospital:
        receivers, expected, before = Receivers(hospital), {}, None
        node = hospital.node.configure(hospital.orthanc.port, receivers.settings, quiet=0.5).start()
        moods = [mood for _ in range(count) for mood in rng.sample(_MOODS, len(_MOODS))]
        for number, mood in enumerate(moods[:count]):
            receivers.mood, met = mood, receivers.hits.total()
            hospital.send(exam := hospital.new_exam())
            expected[exam.study_uid] = exam.study_uid[5:21], "Lung-RADS 4A"
            if before:
                patient, category = expected[before]
                with suppress(OSError, ValueError, IndexError):  # unacknowledged, and so to be sent again
                    exchange(receivers.port, rename := merge(f"NEW{number}", patient, rng.choice(["A40", "A47"])))
                expected[before] = f"NEW{number}", category
            until(lambda: receivers.hits.total() > met, why=node.log)  # noqa: B023
            time.sleep(rng.uniform(0, 2))
            receivers.mood = None
            if "killed" in mood:
                node.kill()
                node.start()
            if before:
                assert exchange(receivers.port, rename)["MSA.1"] == "AA"
                if number % 3 == 2:
                    hospital.settle()  # so that the PACS, which is judged too, has its result
                    receivers.mood = "answers are lost"
                    node.command("dismiss", node.studies(before)[0].id).check_returncode()
                    expected[before] = expected[before][0], "Withdrawn"
                    time.sleep(rng.uniform(0, 2))
                    receivers.mood = None
            before = exam.study_uid
        counts = Counter(hospital.verdict())
        counts.update(dict.fromkeys(MESSAGE_FAULTS, 0))
        for study_uid, standing in expected.items():
            counts.update(receivers.faults(study_uid, standing))
            there, here = (
                {one.SOPInstanceUID for one in store.results(study_uid)} for store in (receivers.vna, hospital.orthanc)
            )
            counts.update({"messages lost": len(here - there), "messages doubled": len(there - here)})
        return dict(counts) | dict(sorted(receivers.hits.items()))
