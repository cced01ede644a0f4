"""The console as it is deployed: in a browser, behind nginx with TLS, on PostgreSQL."""

import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from playwright.sync_api import expect, sync_playwright

from dicom_node.admin import exams, users
from dicom_node.console.app import serve_console
from storage import senders
from tests.support import needs
from tests.support.console import PASSWORD, quick_hashes, staff
from tests.support.ports import free_port
from tests.support.servers import Nginx, chromium, listening, until
from tests.test_receiver import certificate
from tests.test_search import add_people
from tests.test_storage import arrive, deliver_all, postgres, report  # noqa: F401

PAGES = (
    "/ /?state=attention /worklist /exams/1 /system /audit /password /programme/ /programme/figures /programme/exams/1"
)


@pytest.fixture
def url(node, postgres, monkeypatch):  # noqa: F811
    quick_hashes(monkeypatch)
    monkeypatch.setattr("dicom_node.console.app.has_readers", lambda _: False)
    site = node.configure(
        1, node=f'database_url = "{postgres.url}"\nwarn_free_mb = 0', console='proxy = "127.0.0.1"'
    ).site
    for patient in ("WRONG", "RIGHT"):
        arrive(site, patient=patient)
        report(site)
        deliver_all(site)
    add_people(site)
    staff(site)
    senders.note(site.database, "<b>CT2", "LDCT", "192.0.2.7")
    serve_console(site, dict, list)
    certificate(node.folder, "console")
    example = (needs.ROOT / "config/nginx.conf").read_text()
    example = example.replace("443", f"127.0.0.1:{(port := free_port())}").replace("8104", str(node.console_port))
    with Nginx(node.folder / "nginx", port, example.replace("/etc/ldct-node", str(node.folder))).start():
        until(lambda: listening(node.console_port))
        yield f"https://127.0.0.1:{port}"


def actor_from(source, url, node):
    """Of a request that claims to come from elsewhere."""
    trust = ssl.create_default_context(cafile=node.folder / "console.crt")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    token = users.new_token(node.site, "admin", "tester")
    with closing(HTTPSConnection(url.removeprefix("https://"), source_address=(source, 0), context=trust)) as proxy:
        proxy.request("GET", "/exams/2", headers={"Authorization": f"Bearer {token}", "X-Forwarded-For": "192.0.2.9"})
        assert proxy.getresponse().status == 200
    return exams.audit_trail(node.site, 1)[0]["actor"]


def test_an_admins_day(url, node):
    def press(name):
        with page.expect_navigation():
            page.get_by_role("button", name=name, exact=True).click()

    def log_in(password=PASSWORD):
        page.get_by_label("Name").fill("admin")
        page.get_by_label("Password").fill(password)
        press("Log in")

    def says(words):
        expect(page.get_by_role("status")).to_contain_text(words)

    with sync_playwright() as playwright:
        page, asked = chromium(playwright).new_page(ignore_https_errors=True), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{url}/system")
        log_in("wrong")
        says("Wrong name or password")
        page.context.clear_cookies()  # as a restart of the node does
        log_in()
        says("the form had expired")
        log_in()
        assert [(one["secure"], one["httpOnly"]) for one in page.context.cookies()] == [(True, True)]
        assert page.go_back().ok

        page.goto(url)
        page.get_by_label("Search").fill("sean obrien")
        press("Search")
        page.get_by_role("link", name="3", exact=True).click()
        page.get_by_text("Delete this exam").click()
        page.get_by_label("Exam number").fill("3")
        press("Delete")
        assert page.go_back().ok
        says("Exam 3 has been deleted")
        assert page.go_back().ok
        expect(page.get_by_label("Search")).to_have_value("sean obrien")
        expect(page.get_by_text("No exam matches")).to_be_visible()

        page.set_viewport_size({"width": 390, "height": 800})
        for path in PAGES.split():
            page.goto(url + path)
            expect(page.get_by_role("link", name="Needs attention 2")).to_be_visible()
            wide = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText)"
            assert page.locator("html, .card").evaluate_all(wide) == [], path

        page.get_by_role("link", name="Needs attention").click()
        page.get_by_role("link", name="See what would admit them").click()
        expect(page.locator("pre")).to_have_text('[[senders]]\nae_title = "<b>CT2"\naddress = "192.0.2.7"')
        press("Forget")
        page.goto(f"{url}/exams/1")
        press("Close")
        expect(page.get_by_role("link", name="Needs attention 0")).to_be_visible()

        page.get_by_role("link", name="Audit").click()
        page.get_by_label("Patient").fill("wrong")
        page.get_by_label("Person").fill("admin")
        press("Search")
        expect(page.get_by_role("cell", name="Closed.")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert "Closed." in download.value.path().read_text("utf-8-sig")

        page.goto(f"{url}/exams/2")
        page.context.clear_cookies()
        press("Dismiss")
        says("your login had expired")
        log_in()
        expect(page.get_by_role("button", name="Dismiss")).to_be_visible()
        assert actor_from("127.0.0.2", url, node) == "admin (token, 127.0.0.2)"
        assert page.request.get(f"{url}/programme").url == f"{url}/programme/"
    assert all(one.startswith(url) and "brien" not in one and "wrong" not in one for one in asked)
