"""Finding an exam, and its lines in the audit trail, by what people type. On SQLite and on PostgreSQL."""

import csv
import json
from datetime import date, timedelta
from importlib import import_module

import pytest
from hypothesis import given, settings, strategies as st
from sqlalchemy import text

from dicom_node.admin import actions, audit, exams
from dicom_node.cli import main
from dicom_node.hl7 import inbox
from dicom_node.spreadsheets import csv_lines, kept_as_text
from storage import lookup, studies
from storage.database import Database
from storage.spool import study_key
from tests.support.console import console, quick_hashes, staff
from tests.support.interfaces import merge
from tests.test_storage import open_site, postgres, site  # noqa: F401

PEOPLE = {
    "obrien": ("000123", "O’Brien^Seán", "A-2026-0007", date(2026, 3, 10)),
    "muller": ("41234", "Müller-Lüdenscheidt^Jürgen", "B20250310/1", date(2026, 10, 3)),
    "lukasz": ("P0000042", "Sørensen^Łukasz", "1234567890123456", date(2025, 12, 24)),
    "berg": ("X_9", "VAN DER BERG^ANNE MARIE", "", None),
    "yamada": ("77", "Yamada^Tarou=山田^太郎", "", date(2025, 3, 10)),
}
TYPED = {
    "obrien": "obrien|O'Brien|o´brien|sean o brien|SEÁN O'BRIEN|O'Brien, Sean|a20260007|A-2026-0007|a 2026 0007|0000123"
    "|2026-03-10|20260310|10.03.2026|10.3.26|2026/3/10|10 March 2026|Mar 10th, 2026|10-MAR-2026|2026-03|march 2026"
    "|brien 10/03/2026|1961-05-17",
    "muller": "muller|mueller juergen|Mu\u0308ller|jurgen ludenscheidt"
    "|b202503101|B-20250310-1|3.10.2026|10/2026|041234",
    "lukasz": "lukasz sorensen|soerensen|p42|P-0000042|12/24/2025|24/12/2025|1234 5678 9012 3456|1.2.2",
    "berg": "vanderberg|Anne-Marie van der Berg|x_9",
    "yamada": "山田|yamada 2025|2025-03-10",
    "obrien muller": "10/03/2026|2026",
    "": "%|_|*|'|\\|obrien muller|31.02.2026|99999999|0001-01|" + "9" * 5000,
}


def add(site, number, patient_id, name, accession="", day=None, birth=None):  # noqa: F811
    subject = studies.Subject(f"1.2.{number}", patient_id, "", name, birth, None, accession, "", day)
    return studies.note_arrival(site.database, study_key(subject.study_uid, patient_id.encode()), subject, "PACS")


def add_people(site):  # noqa: F811
    births = {"obrien": date(1961, 5, 17)}
    return {who: add(site, at, *said, births.get(who)) for at, (who, said) in enumerate(PEOPLE.items())}


def found(site, typed, **more):  # noqa: F811
    return [exam["id"] for exam in exams.search(site, typed, **more)]


def test_an_exam_is_found_the_way_people_type(site):  # noqa: F811
    numbers = add_people(site)
    for whom, lines in TYPED.items():
        for typed in lines.split("|"):
            assert set(found(site, typed)) == {numbers[who] for who in whom.split()}, typed
    assert found(site, "123") == [numbers[who] for who in ("obrien", "lukasz", "muller")], "the very ID comes first"
    assert found(site, "123", skip=1, most=1) == [numbers["lukasz"]]


@settings(max_examples=50)
@given(st.text(max_size=30))
def test_a_name_holds_each_of_its_words_and_no_text_is_an_error(name):
    lookup.matching(words := lookup.words_of(name.replace("=", "^")))
    assert all(lookup.folded(word) in lookup.search_text((), [name]) for word in words)


def test_a_new_name_and_id_are_found_and_so_are_those_of_an_earlier_version(tmp_path):
    def is_found(site):  # noqa: F811
        return [found(site, typed) for typed in ("zoe dangelo", "o'brien", "123", "b9", "B-0009")] == [[1]] * 5

    now = open_site(tmp_path / "now")
    add(now, 1, *PEOPLE["obrien"])
    assert b"MSA|AA" in inbox.answer(now, merge("B-0009||D'Angelo^Zoë", "000123").encode(), "::1", "UNICODE UTF-8")
    assert is_found(now)

    (tmp_path / "earlier").mkdir()
    with Database(tmp_path / "earlier", schema="0008").writing() as session:
        session.execute(text(f"ATTACH '{tmp_path / 'now/node.sqlite'}' AS now"))
        for table in ("studies", "imaged_names"):
            columns = ", ".join(row.name for row in session.execute(text(f"PRAGMA main.table_info({table})")))
            session.execute(text(f"INSERT INTO main.{table} ({columns}) SELECT {columns} FROM now.{table}"))
        stored = {"text": "000123 o’brien^seán a-2026-0007 b-0009 d'angelo^zoë"}
        session.execute(text("UPDATE main.studies SET search_text = :text"), stored)
    upgraded = open_site(tmp_path / "earlier")
    assert is_found(upgraded)
    with upgraded.database.reading() as session:
        assert session.scalar(text("SELECT count(*) FROM sqlite_master WHERE type = 'trigger'")) == 15


def test_the_audit_trail_by_patient_person_and_date(site, monkeypatch):  # noqa: F811
    def lines(patient="", person="", exam=None, first=None, last=None):
        wanted = audit.wanted(patient, person, exam, first, last)
        exported = list(csv.DictReader("".join(audit.as_csv(site, wanted)).splitlines()))
        listed = exams.audit_trail(site, 999, wanted)
        assert len(exported) == len(listed)
        return [(line["exam"], line["actor"].split()[0]) for line in listed if line["text"] == "Viewed."]

    quick_hashes(monkeypatch)
    numbers, tokens, client = add_people(site), staff(site), console(site).test_client()
    obrien, muller, yamada = (numbers[who] for who in ("obrien", "muller", "yamada"))
    for exam, role in ((obrien, "radiologist"), (muller, "admin"), (yamada, "admin")):
        client.get(f"/exams/{exam}", headers=tokens[role])
    assert lines("123") == lines("sean obrien") == [(obrien, "radiologist")], "and not 41234"
    assert lines(person="RADIOLOGIST") == lines(person="anna mueller") == [(obrien, "radiologist")]
    assert lines("123", "admin") == lines(person="%") == lines("nobody") == []
    today, day = date.today(), timedelta(1)
    assert [len(lines(first=first, last=last)) for first, last in ((today, today), (date.min, date.max))] == [3, 3]
    assert lines(first=today + day) == lines(last=today - day) == []
    actions.act(site, "link", obrien, "tester", "77")
    assert lines("123") == [(yamada, "admin"), (obrien, "radiologist")]
    actions.purge(site, "41234", None, "tester")
    assert (lines("muller"), lines(exam=muller)) == ([], [(muller, "admin")])

    for form in ({"patient": "O'Brien"}, {"patient": "O'Brien", "csv": "1"}):
        assert "radiologist (token" in client.post("/audit", data=form, headers=tokens["admin"]).text
    for form in ({"from": "soon"}, {"exam": "x"}, {"from": "2026-02-02", "to": "2026-02-01"}):
        assert client.post("/audit", data=form, headers=tokens["admin"]).status_code == 400
    assert "brien" not in str(exams.audit_trail(site, 999)).lower()


def test_the_commands_find_the_same_and_a_spreadsheet_keeps_an_id(node, monkeypatch, capsys):
    def command(*arguments):
        assert main([*arguments, "--config", str(node.config)]) == 0
        return capsys.readouterr().out

    def ids(table):
        return [(row["patient_id"], row["accession"]) for row in csv.DictReader(table.splitlines())]

    monkeypatch.setattr("dicom_node.cli._imported", import_module)
    quick_hashes(monkeypatch)
    numbers, admin = add_people(node.configure(1).site), staff(node.site)["admin"]
    assert [one["id"] for one in json.loads(command("exams", "10", "March", "2026", "--json"))] == [numbers["obrien"]]
    assert [one["exam"] for one in json.loads(command("audit", "--patient", "P42", "--json"))] == [numbers["lukasz"]]
    assert command("audit", "--person", "pacs", "--csv").count("Images are arriving.") == len(PEOPLE)
    plain, marked = command("exams", "123", "--csv"), command("exams", "123", "--spreadsheet")
    assert ids(plain)[0] == ("000123", "A-2026-0007"), "as a script has always read it"
    assert ids(marked) == [('="000123"', "A-2026-0007"), ("P0000042", '="1234567890123456"'), ("41234", "B20250310/1")]
    assert console(node.site).test_client().post("/", data={"words": "123", "csv": "1"}, headers=admin).text == marked


@pytest.mark.parametrize("value", ['0"&cmd&"', '="007"', "0\n=1", "+007"])
def test_no_id_becomes_a_formula_of_its_own(value):
    ((cell,),) = csv.reader([csv_lines([[kept_as_text(value)]])])
    assert cell in (value, f"'{value}") and cell[0] not in "=+"
