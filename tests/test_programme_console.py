"""The coordinator's pages and commands, and spreadsheets as people save them."""

import json
from datetime import date
from importlib import import_module
from io import BytesIO
from xml.etree import ElementTree

import pytest
from sqlalchemy import update

from dicom_node import cli
from dicom_node.admin import actions, exams
from dicom_node.errors import UserError
from dicom_node.programme import importing, recall
from dicom_node.programme.dates import order_of, read_day
from dicom_node.programme.entries import VALUES
from storage import studies
from storage.tables.exams import Study
from storage.tables.people import Role
from tests.support.console import PASSWORD, console, quick_hashes, staff
from tests.support.programme import Coordinator, ago, file_exam, sign
from tests.test_storage import open_site, postgres, site  # noqa: F401 - fixtures

# ruff: noqa: F811 - a fixture is named again by each test that takes it

MARKUP = "<script>alert(1)</script>\"'><b id=x>"
CLEAN = """Patient ID,Smoking,Pack-years,Family history,Biopsy,Biopsy date,Diagnosis,Diagnosis date,Note
00123,former,32.5,yes,malignant,2025-03-04,lung cancer,2025-03-20,"Müller, in clinic"
X9,never,,no,,,,,
"""
AS_SAVED = {
    "German Excel": (
        "\ufeffsep=;\r\nOur patients;;\r\n;;\r\nPatient-ID;Smoking status;Pack years;FHx;Biopsy result;Date of biopsy;"
        "Final diagnosis;Dx date;Comments;Name;;\r\n"
        "123;Ex-smoker;32,5;Y;Adenocarcinoma;04.03.2025;NSCLC;20.3.25;Müller, in clinic;M;;\r\n;;;;\r\n"
        " x9 ;Never smoked;-;N;n/a;;none;;;N;;\r\n"
    ),
    "American": (
        "MRN\tSmoker\tPack Yrs\tFamily Hx of lung cancer (Y/N)\tBx\tBx Date\tLung cancer?\tDate of diagnosis\tNotes\r"
        '123.0\tquit\t32.50\tTRUE\tpositive\t3/4/2025 12:00:00 AM\tyes\t3/20/2025\t"Müller,\nin clinic"\r'
        "MRN\tSmoker\tPack Yrs\rX9\tnever\t\tFALSE\tpending\t3/5/2025\tno\t3/6/2025\r"
    ),
    "numbers": 'id,tobacco,packyears,family_history,biopsy,biopsy_date,outcome,outcome_date,note\n"=""00123""",'
    'former,32.5,1.0,malignant,45720,cancer,20-Mar-25,"Müller, in clinic"\n\'X9,never,unknown,0',
}


@pytest.fixture
def clinic(tmp_path):
    return open_site(tmp_path / "data")


@pytest.fixture
def carla(clinic, monkeypatch):
    quick_hashes(monkeypatch)
    return Coordinator(clinic)


def imported(site, text):
    return importing.import_sheet(site, text.encode(), "carla", "carla")


def log(site, exam):
    return sorted(
        (one["kind"], one["value"], one["date"], one["note"]) for one in recall.patient(site, exam)["entries"]
    )


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_spreadsheet_as_it_is_saved_gives_what_a_clean_one_gives(form, site):
    one, other = (file_exam(site, who, date(2025, 1, 1), "4B") for who in ("00123", "X9"))
    outcome, today, note = imported(site, AS_SAVED[form]), str(date.today()), "Müller, in clinic"
    assert (outcome.rows, outcome.refused, outcome.entries) == (2, {}, 6)
    assert log(site, one) == [
        ("biopsy", "malignant", "2025-03-04", note),
        ("diagnosis", "lung cancer", "2025-03-20", note),
        ("family-history", "yes", today, note),
        ("smoking", "former, 32.5 pack-years", today, note),
    ]
    assert log(site, other) == [("family-history", "no", today, ""), ("smoking", "never", today, "")]
    assert [row["patient_id"] for row in recall.listed(site, "overdue")] == ["X9"], '"no cancer" ends no recall'
    assert (imported(site, CLEAN).refused, imported(site, CLEAN).entries) == ({}, 0)


def test_the_surest_title_is_the_patients_id(clinic):
    first, second = (file_exam(clinic, who, ago(9), "2") for who in ("1", "2"))
    assert imported(clinic, "ID,Patient,MRN,Smoking\n1,Doe,2,never").ignored_columns == ["ID", "Patient"]
    assert (len(log(clinic, first)), len(log(clinic, second))) == (0, 1)


def test_only_current_unsigned_exams_are_assessed_again(site):
    numbers = [file_exam(site, "A", ago(days), "3", backfill=days == 900) for days in (900, 700, 400, 9)]
    sign(site, numbers[2])
    with site.database.writing() as session:
        session.execute(update(Study).filter_by(id=numbers[1]).values(has_images=False, arrived_at=0))
    imported(site, "id,fhx\nA,yes")
    assert [study.id for study in studies.under_way(site.database, 9)] == numbers[3:]


def test_a_row_that_could_be_two_patients_goes_to_neither(clinic):
    born = {"123": date(1950, 1, 2), "0123": date(1960, 1, 2)}
    ids = ("123", "0123", "ab1", "AB1", "1234567890123450", "1234567890123456", "123457000000")
    numbers = {who: file_exam(clinic, who, ago(9), "2", birth_date=born.get(who)) for who in ids}
    numbers |= {issuer: file_exam(clinic, "7", ago(9), "2", issuer=issuer) for issuer in ("East", "West")}
    refusals = {
        "123,,": "lost leading zeros",
        "00123,,": "knows no patient",
        "Ab1,,": "changed case",
        "7,,": "several issuers",
        "7,North,": "ID and issuer",
        "0123,,1950-01-02": "birth date is not",
        "1.23457E+11,,": "rounded",
        "1234567890123450,,": "rounded",
        ",,": "is empty",
    }
    outcome = imported(clinic, "id,issuer,dob,family history\n" + "".join(f"{row},yes\n" for row in refusals))
    assert (len(outcome.refused), outcome.entries) == (len(refusals), 0)
    assert all(words in why for words, why in zip(refusals.values(), outcome.refused.values(), strict=True))
    assert not imported(
        clinic, "id,issuer,dob,fhx\n123,,2.1.60,yes\n07,East,,yes\n7,west,,no\nab1,,,no"
    ).refused.keys() - {3}
    said = {who: [value for _, value, *_ in log(clinic, exam)] for who, exam in numbers.items()}
    assert {who: values for who, values in said.items() if values} == {"0123": ["yes"], "West": ["no"], "ab1": ["no"]}
    actions.act(clinic, "link", numbers["123"], "tester", "0123")
    assert imported(clinic, "id,smoking\n123,current").entries == 1, "both IDs are one patient's now"


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("A,current,,malignant,03/04/2025", "day or the month first"),
        ("A,,,benign,13/04/2025\nB,,,benign,04/13/2025\nA,,,malignant,03/04/2025", "day or the month first"),
        ("A,current,,malignant,", "has no date"),
        ("A,current,,,2025-03-04", "but no biopsy"),
        ("A,current,,malignant,2025-02-30", "not a whole, valid date"),
        ("A,current,,malignant,Mar-25", "not a whole, valid date"),
        ("A,current,,malignant,2999-01-01", "in the future"),
        ("A,current,,malignant?,2025-03-04", "biopsy is not understood"),
        ("A,current,,not malignant,2025-03-04", "biopsy is not understood"),
        ("A,no,,,", "smoking is not understood"),
        ("A,current,lots,,", "Pack-years are a number"),
        ("A,current,32,5,,2025-03-04", "more cells than the header"),
        ("A,current,,,\nA,never,,,", "disagree on smoking"),
    ],
)
def test_an_unclear_row_names_its_cause_and_records_nothing(rows, words, clinic):
    exam, _ = (file_exam(clinic, who, ago(9), "2") for who in "AB")
    outcome = imported(clinic, f"patient,smoking,pack years,biopsy,biopsy date\n{rows}")
    assert words in outcome.refused[2 + rows.count("\n")]
    assert {kind for kind, *_ in log(clinic, exam)} <= ({"biopsy"} if "benign" in rows else set())


@pytest.mark.parametrize(
    ("cell", "title"),
    [
        *(("2025/3/4", ""), ("20250304", ""), ("2025-03-04T08:00:00Z", ""), ("4 March 2025", ""), ("Mar 4, 2025", "")),
        *(("04MAR2025", ""), ("4. 3. 2025", ""), ("4/3/25", "Date (DD/MM/YYYY)"), ("03-04-2025", "Date mm-dd-yy")),
    ],
)
def test_dates(cell, title):
    assert read_day(cell, order_of(title, [cell]), "date") == date(2025, 3, 4)


def test_a_file_that_cannot_be_used_says_why(clinic, carla):
    file_exam(clinic, "A", ago(9), "2")
    for content, status, words in [
        ("id,smoking,note\nA,never,Müller".encode("cp1252"), 400, "CSV UTF-8"),
        (b"PK\x03\x04\x14\x00\xff\xfe", 400, "CSV UTF-8"),
        (b"", 400, "no header row"),
        ("id,name\nA,B", 400, "no column for smoking"),
        ("patient id,MRN,smoking\nA,B,never", 400, "two columns named patient ID"),
        ('id,smoking,note\nA,never,"open\nB,never,\n', 400, "quotation mark"),
        ("id,smoking\n" + "A,never\n" * 20_001, 400, "at most 5 MB and 20,000 rows"),
        ("id,smoking\n" + "x" * 5_100_000, 413, "at most 5 MB and 20,000 rows"),
    ]:
        answer = carla.upload(content)
        assert (answer.status_code, words in answer.text) == (status, True), words
    assert log(clinic, 1) == []
    with pytest.raises(UserError, match="at most 5 MB"):
        imported(clinic, "x" * 5_000_001)

    browser = console(clinic).test_client()
    browser.log_in("carla", PASSWORD)
    sheet = ("id,smoking,shoe size\nA,never,9\n" + "stranger,never,9\n" * 2000).encode()
    page = browser.submit("/programme/import", file=(BytesIO(sheet), "a.csv")).text
    assert "Imported 1 of 2001 row(s)" in page and "passed over: shoe size" in page and "stranger" not in page
    assert browser.submit("/programme/exams/1/entries", kind="call", note="x" * 20_000).status_code == 413
    assert browser.post("/programme/import", data={"file": (BytesIO(sheet), "a.csv")}).status_code == 400, "no token"


def test_each_route_against_each_role(clinic, monkeypatch):
    quick_hashes(monkeypatch)
    file_exam(clinic, "A", ago(9), "4A")
    headers, app = staff(clinic), console(clinic)
    everyone, clerks = set(Role), {Role.COORDINATOR, Role.ADMIN}
    requests = [
        ("/programme/", None, everyone),
        ("/programme/", {"words": "a"}, everyone),
        ("/programme/", {"csv": "1"}, clerks),
        ("/programme/exams/1", None, everyone),
        ("/programme/exams/1/entries", {"kind": "call", "value": "reached"}, everyone),
        ("/programme/exams/1/entries/1/remove", {}, everyone),
        ("/programme/figures", None, everyone),
        ("/programme/figures/measures.svg", None, everyone),
        ("/programme/import", None, clerks),
        ("/programme/import", {"file": None}, clerks),
    ]
    for path, form, allowed in requests:
        for role in (*Role, None):
            data = {"file": (BytesIO(b"id,fhx\nA,no"), "a.csv")} if form and "file" in form else form
            method = "GET" if form is None else "POST"
            answer = app.test_client().open(path, method=method, data=data, headers=headers.get(role))
            if role is None:
                assert answer.location == "/login"
            else:
                assert answer.status_code in ((200, 302) if role in allowed else (403,)), (path, role)
    urls = app.url_map.bind("")
    tried = {urls.match(path, "GET" if form is None else "POST")[0] for path, form, _ in requests}
    assert tried == {name for name in app.view_functions if name.startswith("programme.")}
    assert [kind for kind, *_ in log(clinic, 1)] == ["call", "call", "family-history"]
    for path in ("/programme/exams/2", f"/programme/exams/{10**30}", "/programme/figures/none.svg"):
        assert app.test_client().get(path, headers=headers[Role.ADMIN]).status_code == 404


def test_markup_and_formulas_stay_text(site, monkeypatch):
    quick_hashes(monkeypatch)
    carla = Coordinator(site)
    exam = file_exam(site, "=1+1", ago(400), "4B", patient_name=f"@{MARKUP}", description=MARKUP, scanner=MARKUP)
    sign(site, exam)
    carla.record(exam, "call", "reached", note=f"{MARKUP}\0")
    pages = [
        carla.get("/programme/"),
        carla.post("/programme/", words=f"{MARKUP} \0"),
        carla.get(f"/programme/exams/{exam}"),
        carla.post(f"/programme/exams/{exam}/entries", kind="biopsy", value="benign", note=MARKUP, date=MARKUP),
        carla.get(f"/programme/figures?scanner={MARKUP}"),
        carla.upload(f"id;smoking;{MARKUP}\n=1+1;never;"),
    ]
    for page in pages:
        assert "&lt;script&gt;" in page.text and "<script" not in page.text and "<b id" not in page.text
    assert carla.listed()["'=1+1"]["patient_name"] == f"'@{MARKUP}"
    assert "No patient" in carla.post("/programme/", words="%").text
    assert "script" not in str(exams.audit_trail(site, 100))


def test_a_plot_draws_the_figure_beside_the_published_one(clinic, carla):
    assert "no cases" in carla.get("/programme/figures").text
    for at in range(10):
        file_exam(clinic, f"P{at}", ago(9), "2" if at else "3")
    page = carla.get("/programme/figures").text
    assert all(words in page for words in ("1 of 10", "1.8% to 40.4%", "10.6%", "17.3%", "12.8%", "5.3%", "McKee"))
    plot = ElementTree.fromstring(carla.get("/programme/figures/measures.svg").text)
    ticks = {text.text: float(text.get("x")) for text in plot.findall("{*}text")}
    (mark,) = plot.findall("{*}g")
    assert float(mark.find("{*}circle").get("cx")) == ticks["10%"]
    published = float(plot.findall("{*}path")[1].get("d")[1:].split()[0])
    assert published == pytest.approx(ticks["0%"] + 1.06 * (ticks["10%"] - ticks["0%"]), abs=0.1)


def test_the_commands(node, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cli, "_imported", import_module)  # spares the collector

    def command(*arguments, status=0):
        assert cli.main([*map(str, arguments), "--config", str(node.config)]) == status
        return "".join(capsys.readouterr())

    exam = file_exam(node.configure(1).site, "007", ago(200), "4A")
    assert (set(cli.ENTRY_KINDS), set(cli.RECALL_VIEWS)) == (set(VALUES), set(recall.VIEWS))
    assert "3-month LDCT" in command("recall", "--view", "overdue")
    assert "give one of: reached, booked" in command("record", exam, "call", status=2)
    assert "Give the date of the biopsy" in command("record", exam, "biopsy", "benign", status=2)
    command("record", exam, "call", "no answer", "--note", "Try \x1b[2J again")
    (tmp_path / "sheet.csv").write_text(f"MRN;Diagnosis;Date\n7;lung cancer;{ago(3)}\n8;benign;{ago(3)}\n")
    assert "3     The node knows no patient" in command("import", tmp_path / "sheet.csv", status=1)
    assert "Try [2J again" in command("patient", exam)
    assert json.loads(command("recall", "--json")) == []
    assert '"lung cancer"' in command("recall", "--view", "ended", "--csv")
    assert "1/1 = 100.0% (20.7% to 100.0%)" in command("figures")
    assert json.loads(command("figures", "--json"))["measures"][0]["published"] == 0.106
    assert "No exam is signed" in command("export", tmp_path / "export", status=2)
