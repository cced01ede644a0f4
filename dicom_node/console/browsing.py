"""Keep a browser's history free of posted forms, so that Back and Reload neither fail nor repeat an action.

A browser's POST is always answered with a redirect. What the next page needs waits in memory under a random key, so no
patient's name enters a URL. A script gets its answer at once.
"""

import re
import secrets
import threading
from collections import OrderedDict
from urllib.parse import parse_qsl, urlencode, urlsplit

from flask import Flask, Response, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user
from werkzeug.datastructures import ImmutableMultiDict
from werkzeug.wrappers import Response as AnyResponse

_SEARCHES = ("pages.index", "programme.recall", "system.audit")
_SEARCH, _ANSWER = "search", "answer"


class _Kept[Value]:
    """The latest few, each for the user who left it."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._values: OrderedDict[tuple[int | None, str], Value] = OrderedDict()

    def put(self, value: Value) -> str:
        with self._lock:
            self._values[_user(), key := secrets.token_hex(12)] = value
            if len(self._values) > self._most:
                self._values.popitem(last=False)
        return key

    def get(self, key: str) -> Value | None:
        return self._values.get((_user(), key))

    def pop(self, key: str) -> Value | None:
        with self._lock:
            return self._values.pop((_user(), key), None)


def is_browser() -> bool:
    return "text/html" in request.headers.get("Accept", "") and request.authorization is None


def page_of_form(**more: str) -> str:
    """The page that this request's form was on. It is always one of the console's."""
    try:
        parts = urlsplit(request.referrer or "")
    except ValueError:
        parts = urlsplit("")
    path = parts.path if re.fullmatch(r"(/[\w.-]+)+/?", parts.path, re.ASCII) else url_for("pages.index")
    query = {name: value for name, value in parse_qsl(parts.query) if name != _ANSWER} | more
    return f"{path}?{urlencode(query)}" if query else path


def redirect_answers(app: Flask) -> None:
    """A page that answers a POST, such as a form with its mistake, is shown once in the place of the form's own.

    Call this before `guard`, since that page may be the one that says why somebody is not let in.
    """
    answers = _Kept[tuple[bytes, int]](100)

    @app.before_request
    def show() -> ResponseReturnValue | None:
        return answers.pop(request.args[_ANSWER]) if request.method == "GET" and _ANSWER in request.args else None

    @app.after_request
    def keep(response: Response) -> AnyResponse:
        if request.method == "POST" and is_browser() and response.mimetype == "text/html" and not response.location:
            return redirect(page_of_form(answer=answers.put((response.get_data(), response.status_code))), 303)
        return response


def redirect_searches(app: Flask) -> None:
    """A search is made anew each time that its page is opened. Call this after `guard`."""
    searches = _Kept[ImmutableMultiDict[str, str]](2000)

    @app.before_request
    def search() -> ResponseReturnValue | None:
        if request.endpoint not in _SEARCHES:
            return None
        if request.method == "POST" and is_browser() and "csv" not in request.form:
            query = request.args.to_dict() | {_SEARCH: searches.put(request.form)}
            return redirect(f"{url_for(request.endpoint)}?{urlencode(query)}", 303)
        if request.method == "GET" and _SEARCH in request.args:
            if (form := searches.get(request.args[_SEARCH])) is None:
                flash("That search is no longer kept. Type it again.", "")
            else:
                request.form = form
        return None


def _user() -> int | None:
    return current_user.user.id if current_user.is_authenticated else None
