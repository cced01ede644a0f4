"""Assemble the web application and serve it beside the DICOM service."""

import secrets
import threading
import time
from collections.abc import Callable

from flask import Flask, Response
from waitress import create_server

from dicom_node.admin.users import add_configured_admin
from dicom_node.console.access import access
from dicom_node.console.api import api
from dicom_node.console.guard import guard
from dicom_node.console.monitoring import Readiness, monitoring
from dicom_node.console.pages import pages
from dicom_node.console.programme import programme
from dicom_node.console.reading import reading
from dicom_node.logs import log
from dicom_node.site import Site
lazy from dicom_node.console.oidc import oidc

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; script-src 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_RETRY_SECONDS = 30


def create_app(site: Site, readiness: Readiness, devices: Callable[[], list[str]]) -> Flask:
    app, provider = Flask(__name__), site.settings.oidc
    app.config.update(
        SECRET_KEY=secrets.token_bytes(32),  # so a login also ends with the process
        SESSION_COOKIE_NAME="ldct_session",
        SESSION_COOKIE_SAMESITE="Lax",  # the way back from the provider, and a link in a PACS, come from another site
        SESSION_COOKIE_SECURE=provider is not None and provider.console_url.startswith("https:"),
        WTF_CSRF_TIME_LIMIT=None,  # a form lasts as long as its login
        MAX_CONTENT_LENGTH=16_384,
    )
    add_configured_admin(site)
    guard(app, site)
    for routes in (monitoring(site, readiness), access(site), pages(site, devices), reading(site), api(site)):
        app.register_blueprint(routes)
    app.register_blueprint(programme(site))
    if provider:
        app.register_blueprint(oidc(app, site, provider))

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def serve_console(site: Site, readiness: Readiness, devices: Callable[[], list[str]]) -> None:
    """In the background. A busy port is tried again, and never stops the DICOM service."""
    app, console = create_app(site, readiness, devices), site.settings.console

    def serve() -> None:
        while True:
            try:
                create_server(app, host=console.bind, port=console.port, ident="ldct-node").run()
            except OSError, ValueError:
                log.warning("console.port: %s:%d cannot be opened, so there is no console.", console.bind, console.port)
                time.sleep(_RETRY_SECONDS)

    threading.Thread(target=serve, name="console", daemon=True).start()
