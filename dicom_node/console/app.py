"""Assemble the web application and serve it beside the DICOM service."""

import secrets
import threading
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from flask import Flask, Response, request, session
from flask.sessions import SecureCookieSessionInterface
from waitress import create_server
from werkzeug.routing import RequestRedirect

from dicom_node.admin.users import add_configured_admin
from dicom_node.console.access import access
from dicom_node.console.api import api
from dicom_node.console.attention import needing_attention
from dicom_node.console.browsing import redirect_answers, redirect_searches
from dicom_node.console.guard import OVER_TLS, guard
from dicom_node.console.monitoring import Readiness, monitoring
from dicom_node.console.pages import pages
from dicom_node.console.programme import programme
from dicom_node.console.reading import reading
from dicom_node.console.system import system
from dicom_node.console.viewer import viewer
from dicom_node.logs import log
from dicom_node.site import Site
from dicom_node.workflow.measurer_process import in_own_process
from dicom_node.workflow.scans import has_readers
lazy from dicom_node.console.oidc import oidc
lazy from dicom_node.workflow.measuring import Measurer

_POLICY = (
    "default-src 'self'; script-src {}; object-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_RETRY_SECONDS = 30
_THREADS = 12  # some wait for a measurement, while others serve slices
_LARGEST_SLICE_BYTES = 8 << 20  # waitress would write a larger answer to a temporary file


class _Cookies(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        return super().get_cookie_secure(app) or request.is_secure or OVER_TLS in session


def create_app(
    site: Site, readiness: Readiness, devices: Callable[[], list[str]], measurer: Measurer | None = None
) -> Flask:
    """Without a `measurer`, one is started in a process of its own when a page first needs it."""
    app, provider = Flask(__name__), site.settings.oidc
    app.config.update(
        SECRET_KEY=secrets.token_bytes(32),  # so a login also ends with the process
        SESSION_COOKIE_NAME="ldct_session",
        SESSION_COOKIE_SAMESITE="Lax",  # the way back from the provider, and a link in a PACS, come from another site
        SESSION_COOKIE_SECURE=provider is not None and provider.console_url.startswith("https:"),
        WTF_CSRF_TIME_LIMIT=None,  # a form lasts as long as its login
        WTF_CSRF_SSL_STRICT=False,  # it compares the referrer with Host, which a proxy may change; the token suffices
        MAX_CONTENT_LENGTH=16_384,
    )
    add_configured_admin(site)
    app.session_interface = _Cookies()
    app.jinja_env.globals["needing_attention"] = partial(needing_attention, site)
    app.after_request(_protect)  # the first to be registered runs last
    redirect_answers(app)
    guard(app, site)
    redirect_searches(app)
    for routes in (monitoring(site, readiness), access(site), pages(site), reading(site), api(site)):
        app.register_blueprint(routes)
    app.register_blueprint(system(site, devices))
    app.register_blueprint(viewer(site, measurer or in_own_process(site.settings)))
    app.register_blueprint(programme(site))
    if provider:
        app.register_blueprint(oidc(app, site, provider))
    return app


def _protect(response: Response) -> Response:
    scripts = "'self'" if request.endpoint == "reading.page" else "'none'"
    response.headers.update(_HEADERS | {"Content-Security-Policy": _POLICY.format(scripts)})
    if isinstance(request.routing_exception, RequestRedirect):  # it names this host, which a proxy hides
        response.location = urlsplit(response.location)._replace(scheme="", netloc="").geturl()
    return response


def serve_console(site: Site, readiness: Readiness, devices: Callable[[], list[str]]) -> None:
    """In the background. A busy port is tried again, and never stops the DICOM service."""
    measurer, console = in_own_process(site.settings), site.settings.console
    app = create_app(site, readiness, devices, measurer)
    options = {"ident": "ldct-node", "threads": _THREADS, "outbuf_overflow": _LARGEST_SLICE_BYTES}
    if console.proxy:
        options |= {"trusted_proxy": str(console.proxy), "trusted_proxy_headers": "x-forwarded-for x-forwarded-proto"}

    def serve() -> None:
        while True:
            try:
                create_server(app, host=console.bind, port=console.port, **options).run()
            except OSError, ValueError:
                log.warning("console.port: %s:%d cannot be opened, so there is no console.", console.bind, console.port)
                time.sleep(_RETRY_SECONDS)

    threading.Thread(target=serve, name="console", daemon=True).start()
    if has_readers(site):
        threading.Thread(target=measurer.prepare, name="measurer", daemon=True).start()
