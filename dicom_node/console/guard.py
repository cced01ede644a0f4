"""Before every request: who is asking, and whether they may. The database is asked each time."""

from dataclasses import dataclass
from urllib.parse import urlencode

from flask import Flask, abort, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_login import LoginManager, UserMixin, current_user, login_user
from flask_wtf import CSRFProtect
from flask_wtf.csrf import CSRFError
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import HTTPException, Unauthorized

from dicom_node.console.browsing import is_browser, page_of_form
from dicom_node.console.rights import PUBLIC, allows
from dicom_node.site import Site
from storage import logins, users
from storage.tables.people import User

OVER_TLS = "over_tls"  # a key of the session
_EXPIRED = "Nothing was done, because the form had expired. That happens after a new login, or a restart of the node."


@dataclass(eq=False)
class Caller(UserMixin):  # type: ignore[misc]
    id: str  # the login's secret, which Flask-Login keeps in the cookie
    user: User
    by_token: bool = False


def actor() -> str:
    """For the audit trail."""
    if not current_user.is_authenticated:
        return f"nobody (console, {request.remote_addr})"
    return f"{current_user.user.name} ({'token' if current_user.by_token else 'console'}, {request.remote_addr})"


def audit(site: Site, exam: int | None, what: str) -> None:
    site.database.note(exam, what, actor())


def may(what: str) -> bool:
    return bool(current_user.is_authenticated) and allows(current_user.user.roles, what)


def require(site: Site, what: str) -> None:
    if not may(what):
        audit(site, None, f"Was refused {request.endpoint}.")
        abort(403, "Your role does not allow that.")


def log_in(site: Site, user: User) -> ResponseReturnValue:
    """Goes on to the page that was first asked for."""
    if (secret := logins.begin(site.database, user)) is None:
        audit(site, None, f"A login as {user.name} was refused.")
        abort(403, "This account is disabled, or has just been changed.")
    if current_user.is_authenticated:
        logins.end(site.database, current_user.id)
    wanted = session.get("wanted")
    session.clear()
    if (request.origin or "").startswith("https:"):  # the browser says so even where the proxy does not
        session[OVER_TLS] = True
    login_user(Caller(secret, user))
    audit(site, None, "Logged in.")
    return redirect(wanted or url_for("pages.index"))


def guard(app: Flask, site: Site) -> None:
    manager, forms = LoginManager(app), CSRFProtect(app)
    app.config["WTF_CSRF_CHECK_DEFAULT"] = False  # it follows the login's check, and a token needs none
    app.jinja_env.globals["may"] = may

    def caller(secret: str | None, *, by_token: bool) -> Caller | None:
        user = logins.user_of(site.database, secret, is_token=by_token) if secret else None
        return Caller(secret, user, by_token) if secret and user else None

    manager.user_loader(lambda secret: None if _bearer() else caller(secret, by_token=False))
    manager.request_loader(lambda _: caller(_bearer(), by_token=True))

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        if request.endpoint in (None, "static") or request.blueprint == "monitoring":
            return None
        if not current_user.is_authenticated:
            if _is_api() or _bearer():
                raise Unauthorized("Send a valid token.", www_authenticate=WWWAuthenticate("bearer"))
            if _is_off(site):
                off = "The console is off until console.password is set, or a user is added.\n"
                return off, 403 if request.path == "/" else 404, {"Content-Type": "text/plain"}
            if request.endpoint not in PUBLIC:
                if request.method == "GET":
                    page, query = url_for(request.endpoint, **(request.view_args or {})), list(request.args.items())
                    session["wanted"] = f"{page}?{urlencode(query)}" if query else page
                elif is_browser() and request.endpoint != "access.logout":
                    session["wanted"] = page_of_form()
                    flash("Nothing was done, because your login had expired. Log in, and then try again.", "bad")
                return redirect(url_for("access.login"))
        if request.endpoint not in PUBLIC:
            require(site, (request.view_args or {}).get("action", request.endpoint))
        if not _bearer():
            forms.protect()
        return None

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> ResponseReturnValue:
        headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
        if _is_api() or (error.code or 500) >= 500:  # a page would ask the database who is logged in
            return {"error": error.description}, error.code or 500, headers
        if not isinstance(error, CSRFError):
            return render_template("error.html", title=error.name, why=error.description), error.code or 500, headers
        if is_browser():
            flash(f"{_EXPIRED} Try again.", "bad")
            return redirect(page_of_form(), 303)
        return render_template("error.html", title="This form has expired", why=f"{_EXPIRED} Open its page again."), 400


def _bearer() -> str | None:
    given = request.authorization
    return given.token if given is not None and given.type == "bearer" else None


def _is_api() -> bool:
    return request.path.startswith("/api/")


def _is_off(site: Site) -> bool:
    if site.settings.console.password or site.settings.oidc:
        return False
    return not any(user.password_hash for user in users.everyone(site.database))
