"""Logging in with a password, changing it, and logging out."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user, logout_user

from dicom_node.admin.users import is_password_of, plain_name, set_password
from dicom_node.console.guard import actor, audit, log_in
from dicom_node.console.guessing import Guesses
from dicom_node.errors import UserError
from dicom_node.site import Site
from storage import logins, users
from storage.tables.people import User


def access(site: Site) -> Blueprint:
    routes, guesses = Blueprint("access", __name__), Guesses()

    def holder_of_password(name: str) -> User | None:
        user, password = users.named(site.database, name), request.form.get("password", "")
        if guesses.check(name, request.remote_addr or "", lambda: is_password_of(site, user, password)):
            return user
        # An unknown name may be a password, typed in the wrong box.
        audit(site, None, f"A login failed. It was tried as {user.name if user else 'an unknown name'}.")
        return None

    @routes.route("/login", methods=["GET", "POST"])
    def login() -> ResponseReturnValue:
        if request.method == "POST":
            if user := holder_of_password(plain_name(request.form.get("user", ""))):
                return log_in(site, user)
            flash("Wrong name or password.", "bad")
        page = render_template("login.html", has_provider=site.settings.oidc is not None)
        return page, 401 if request.method == "POST" else 200

    @routes.route("/password", methods=["GET", "POST"])
    def password() -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("password.html")
        user, new = current_user.user, request.form.get("new", "")
        try:
            if not user.password_hash:
                raise UserError("Your password is not kept here.")
            if new != request.form.get("again"):
                raise UserError("The two new passwords differ.")
            if not holder_of_password(user.name):
                raise UserError("That is not your present password.")
            set_password(site, user.name, new, actor())
        except UserError as error:
            flash(str(error), "bad")
            return render_template("password.html"), 400
        flash("Your password is changed. Log in with the new one.", "good")
        return redirect(url_for(".login"))

    @routes.post("/logout")
    def logout() -> ResponseReturnValue:
        audit(site, None, "Logged out.")
        logins.end(site.database, current_user.id)
        logout_user()
        return redirect(url_for(".login"))

    return routes
