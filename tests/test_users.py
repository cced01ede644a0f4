"""Users, their roles, logins and tokens, and single sign-on against a provider on loopback."""

import io
import json
import re
from importlib import import_module
from urllib.parse import urlsplit

import pytest
import requests

from dicom_node.admin import exams, users
from dicom_node.cli import ROLES, main
from dicom_node.console.guessing import MOST_FOR_A_NAME, MOST_FROM_AN_ADDRESS, WINDOW_SECONDS
from dicom_node.console.rights import PUBLIC, RIGHTS
from dicom_node.errors import UserError
from storage import backup, clock, logins
from storage.tables.people import Role
from tests.support.console import PASSWORD, console, quick_hashes, staff
from tests.support.provider import Provider
from tests.test_storage import arrive, open_site, postgres, site  # noqa: F401

R, C, A = Role


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    quick_hashes(monkeypatch)
    monkeypatch.setattr(clock, "_offset", clock.offset())


@pytest.fixture
def command(node, monkeypatch, capsys):
    def run(line, typed=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed)))
        status = main(["user", *line.split(), "--config", str(node.config)])
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    monkeypatch.setattr("dicom_node.cli._imported", import_module)  # spares the collector
    node.configure(1)
    return run


def wait(seconds):
    clock.follow(clock.offset() + seconds)


def trail(where):
    return [(line["actor"], line["text"]) for line in exams.audit_trail(where, 500)]


def test_a_users_life_on_the_command_line(node, command):
    app = console(node.site)
    browser, script = app.test_client(), app.test_client()
    assert browser.get("/").status_code == 403
    assert "at least 8" in command("add Zoë --role radiologist", b"short\n")
    assert "UTF-8" in command("add Zoë --role radiologist", "pässword".encode("latin-1"))
    assert "up to 64 letters" in command("add <b> --role admin", PASSWORD.encode())
    assert "console.user" in command("add admin --role radiologist", PASSWORD.encode())
    assert "Added zoë" in command("add Zoë --role radiologist --role admin", "\ufeffpässword \r\n".encode())
    assert "already" in command("add ZOË --role admin", PASSWORD.encode())
    assert "no such user" in command("token zoe")
    browser.log_in(" ZOE\u0308", "pa\u0308ssword ")
    bearer = {"Authorization": f"Bearer {command('token zoë').split()[-1]}"}

    def works():
        return browser.is_in, script.get("/", headers=bearer).status_code == 200

    assert works() == (True, True)
    assert "admin, radiologist" in command("list")
    command("role zoë --role coordinator")
    assert browser.get("/system").status_code == 403
    command("password zoë", PASSWORD.encode())
    assert works() == (False, True)
    assert [browser.log_in("zoë", one).status_code for one in ("pässword ", PASSWORD)] == [401, 302]
    command("revoke zoë")
    assert works() == (False, False)
    browser.log_in("zoë")
    command("disable zoë")
    assert (browser.is_in, browser.log_in("zoë").status_code) == (False, 401)
    assert "disabled" in command("token zoë")
    command("enable zoë")
    assert works() == (False, False)
    assert browser.log_in("zoë").status_code == 302
    assert json.loads(command("list --json"))[0]["roles"] == ["coordinator"]
    for how in ("console", "token"):
        assert (f"zoë ({how}, 127.0.0.1)", "Listed the exams.") in trail(node.site)
    stored = b"".join(path.read_bytes() for path in node.data.glob("node.sqlite*"))
    assert not any(secret.encode() in stored for secret in (PASSWORD, bearer["Authorization"].split()[1]))
    assert tuple(Role) == ROLES


def test_the_configured_password_opens_an_admin_and_never_a_radiologist(node):
    browser = console(node.configure(1, console='password = "from the file"').site).test_client()
    assert browser.log_in("admin", "from the file").status_code == 302
    assert browser.get("/system").status_code == 200
    users.add(node.site, "anna", [R], PASSWORD, "", "tester")
    browser = console(node.configure(1, console='user = "anna"\npassword = "from the file"').site).test_client()
    assert [browser.log_in(name, "from the file").status_code for name in ("anna", "admin")] == [401, 401]


def test_a_login_ends_on_the_server(site):  # noqa: F811
    staff(site)
    app = console(site)
    browser, copy = app.test_client(), app.test_client()
    assert browser.get("/password").location == "/login"
    assert browser.log_in(R).location == "/password"
    copy.set_cookie("ldct_session", browser.get_cookie("ldct_session").value)
    assert copy.is_in
    browser.submit("/logout")
    assert not copy.is_in

    browser.log_in(R)
    wait(logins.IDLE_SECONDS + 1)
    assert not browser.is_in
    browser.log_in(R)
    for _ in range(logins.LONGEST_SECONDS // 1700):
        wait(1700)
        assert browser.is_in
    wait(1700)
    assert not browser.is_in

    browser.log_in(R), copy.log_in(R)
    new = {"new": "battery staple", "again": "battery staple"}
    assert [browser.submit("/password", password=old, **new).status_code for old in ("no", PASSWORD)] == [400, 302]
    assert not copy.is_in
    assert copy.log_in(R, "battery staple").status_code == 302
    assert copy.log_in("a\0b").status_code == 401


def test_guessing_is_slowed_and_shuts_nobody_else_out(node):
    staff(node.configure(1).site)
    browser = console(node.site).test_client()
    for name in (R, "my-secret"):
        tries = [browser.log_in(name, "wrong").status_code for _ in range(MOST_FOR_A_NAME + 1)]
        assert tries == [401] * MOST_FOR_A_NAME + [429]
    assert (browser.log_in(R.upper()).status_code, browser.log_in(C).status_code) == (429, 302)
    wait(WINDOW_SECONDS)
    assert browser.log_in(R).status_code == 302
    assert {browser.log_in(f"name{at}").status_code for at in range(MOST_FROM_AN_ADDRESS)} == {401}
    assert browser.log_in(A).status_code == 429
    assert "my-secret" not in str(trail(node.site))


OPEN_TO = {
    "GET /": {R, C, A},
    "POST /": {R, C, A},
    "POST / csv": {C, A},
    "GET /password": {R, C, A},
    "POST /password": {R, C, A},
    "POST /logout": {R, C, A},
    "GET /exams/1": {R, C, A},
    "GET /exams/1/summary.png": {R, C, A},
    "GET /exams/1/read": {R, C, A},
    **{f"GET /api/viewer/{path}": {R, C, A} for path in ("1", "1/scan", "1/priors", "slices/a.b/0/0-1")},
    **{f"POST /api/viewer/1/{name}": {R} for name in ("change", "undo", "discard", "sign", "decline")},
    "GET /worklist": {R, C, A},
    "GET /open": {R, C, A},
    "GET /api/exams/1": {R, C, A},
    "POST /api/exams/1/sign": {R},
    **{f"POST /exams/1/{name}": {R, A} for name in ("retry", "reanalyse", "resend", "close", "dismiss", "reinstate")},
    **{f"POST /exams/1/{name}": {R, A} for name in ("use-series", "use-prior", "exclude-prior", "auto-prior")},
    **{f"POST /exams/1/{name}": {C, A} for name in ("link", "unlink")},
    **{f"POST /exams/1/{name}": {A} for name in ("delete", "purge")},
    "POST /exams/1/unheard-of": set(),
    **{f"GET /programme/{page}": {R, C, A} for page in ("", "exams/1", "figures", "figures/measures.svg")},
    **{f"POST /programme/exams/1/{path}": {R, C, A} for path in ("entries", "entries/1/remove")},
    **{f"{method} /programme/import": {C, A} for method in ("GET", "POST")},
    "GET /system": {A},
    "GET /audit": {A},
    "POST /audit csv": {A},
    "POST /senders/9/forget": {A},
    "POST /peers/9/echo": {A},
}


def test_each_route_against_each_role(node):
    tokens = staff(node.configure(1).site)
    arrive(node.site)
    app, tried = console(node.site), set()
    for line, roles in OPEN_TO.items():
        method, path, *fields = line.split()
        tried.add(app.url_map.bind("").match(path, method)[0])
        asked = {"path": path, "method": method, "data": dict.fromkeys(fields, "1")}
        answers = {role: app.test_client().open(**asked, headers=tokens[role]).status_code for role in Role}
        assert {role for role in Role if answers[role] != 403} == roles, line
        assert max(answers.values()) < 500, line
        stranger = app.test_client().open(**asked)
        assert stranger.status_code == 401 if path.startswith("/api/") else stranger.location == "/login", line
        assert app.test_client().open(**asked, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert tried == set(app.view_functions) - PUBLIC
    assert {name for name in RIGHTS if "." in name} == tried - {"pages.act"}
    for role in Role:
        page = app.test_client().get("/exams/1", headers=tokens[role]).text
        assert all(role in OPEN_TO[f"POST {path}"] for path in re.findall(r'method="post" action="(.+?)"', page))


def test_a_form_from_another_site_does_nothing_even_with_a_made_up_token(node):
    staff(node.configure(1).site)
    arrive(node.site)
    browser = console(node.site).test_client()
    browser.log_in(A)
    assert "expired" in browser.post("/exams/1/dismiss").text
    assert browser.post("/exams/1/dismiss", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert node.studies()[0].state == "queued"
    browser.submit("/exams/1/dismiss")
    assert trail(node.site)[0][0] == "admin (console, 127.0.0.1)"
    assert node.studies()[0].state == "dismissed"


def test_a_backup_carries_the_users(site, tmp_path):  # noqa: F811
    first = open_site(tmp_path / "first")
    tokens = staff(first)
    users.disable(first, C, "tester")
    backup.back_up(first.database, first.spool, tmp_path / "backup")
    backup.restore(site.database, site.spool, tmp_path / "backup")
    assert users.listed(site) == users.listed(first)
    browser = console(site).test_client()
    assert [browser.get("/", headers=tokens[role]).status_code for role in (R, C)] == [200, 401]
    assert browser.log_in(A).status_code == 302
    users.add(site, "later", [C], PASSWORD, "", "tester")


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Provider(tmp_path_factory.mktemp("oidc"), "http://localhost") as server:
        patch.setenv("no_proxy", "127.0.0.1")
        yield server.start()


def with_provider(node, issuer, address=None):
    return console(node.configure(1, issuer.section(address)).site)


def way_back(browser, issuer, subject, groups, **claims):
    """The person logs in at the provider, which then sends the browser to this address."""
    issuer.knows(subject, groups, **claims)
    with requests.Session() as there:
        form = there.get(browser.get("/login/oidc").location)
        resume = there.post(form.url, {"account": subject}, allow_redirects=False).headers["Location"]
        back = urlsplit(there.get(resume, allow_redirects=False).headers["Location"])
    return f"{back.path}?{back.query}"


def test_single_sign_on(node, issuer):
    app = with_provider(node, issuer)
    users.add(node.site, "anna", [A], PASSWORD, "", "tester")
    browser, other = app.test_client(), app.test_client()
    assert "/login/oidc" in browser.get("/login").text
    claims = {"preferred_username": "Anna", "family_name": "<i>Müller", "given_name": "Anna"}
    back = way_back(browser, issuer, "7", ["chest", "choir"], **claims)
    assert other.get(back).status_code == 401  # not the browser that began it
    assert browser.get(back).status_code == 302
    assert (browser.is_in, other.is_in, browser.get("/system").status_code) == (True, False, 403)
    local, theirs = users.listed(node.site)
    assert (local["roles"], theirs["roles"], theirs["full_name"]) == ([A], [R], "<i>Müller^Anna")
    assert (f"{theirs['name']} (console, 127.0.0.1)", "Logged in.") in trail(node.site)
    with pytest.raises(UserError, match="provider"):
        users.new_token(node.site, theirs["name"], "tester")

    other.get(way_back(other, issuer, "7", "it", **claims))
    assert "&lt;i&gt;Müller" in other.get("/system").text
    assert other.get(way_back(other, issuer, "7", ["chest-and-more"])).status_code == 403
    assert (browser.is_in, other.is_in) == (False, False)
    users.disable(node.site, theirs["name"], "tester")
    assert browser.get(way_back(browser, issuer, "7", ["chest"])).status_code == 403
    assert browser.get(way_back(browser, issuer, "8", [])).status_code == 403
    assert (browser.is_in, len(users.listed(node.site))) == (False, 2)


def test_a_provider_that_is_misnamed_leaves_local_logins_working(node, issuer):
    with pytest.raises(UserError, match="https://"):
        with_provider(node, issuer, "http://login.example.org")
    browser = with_provider(node, issuer, f"{issuer.url}/wrong").test_client()
    staff(node.site)
    assert "cannot be reached" in browser.get("/login/oidc").text
    assert browser.log_in(R).status_code == 302
