"""Tell the site's webhook of each 4B or 4X and each overdue patient. An alert holds a link, and no identifier."""

import socket
from datetime import date

lazy import requests

from dicom_node.programme.standings import catch_up
from dicom_node.settings import Settings
from dicom_node.site import Site
from inference.findings import FINAL
from storage.programme import alerts
from storage.programme.alerts import Causes, Claimed
from storage.tables.programme import AlertKind

_TIMEOUT_SECONDS = 10
_BATCHES_A_ROUND, _ALERTS_A_ROUND = 8, 10


def keep_up(site: Site) -> None:
    """For the scheduler, every few seconds: bring recall up to date, and send the alerts that are due."""
    settings = site.settings
    if not catch_up(site, _BATCHES_A_ROUND) or not settings.programme.webhook or settings.node.shadow:
        return
    only_signed = not settings.review.send_preliminary
    causes = Causes(date.today(), settings.programme.grace_days, FINAL, only_signed)
    alerts.raise_new(site.database, causes)
    for _ in range(_ALERTS_A_ROUND):
        if (claimed := alerts.claim(site.database, causes)) is None:
            return
        fault = _post(settings.programme.webhook.get_secret_value(), _message(settings, claimed))
        alerts.finish(site.database, claimed, fault)
        if fault:
            return


def _message(settings: Settings, alert: Claimed) -> dict[str, str]:
    link = f"{_console_url(settings)}/programme/exams/{alert.exam}"
    if alert.kind == AlertKind.OVERDUE:
        what = "A patient is overdue for follow-up"
    else:
        what = f"A screen is Lung-RADS {alert.category} ({'signed' if alert.is_signed else 'not signed yet'})"
    return {"id": alert.key, "event": alert.kind, "link": link, "text": f"{what}: {link}"}


def _console_url(settings: Settings) -> str:
    if stated := settings.programme.console_url or (settings.oidc and settings.oidc.console_url):
        return stated
    bind = settings.console.bind
    host = socket.gethostname() if bind in ("0.0.0.0", "::") else bind  # noqa: S104 - nothing is bound here
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.console.port}"


def _post(address: str, message: dict[str, str]) -> str | None:
    """Gives what went wrong. The address is a secret, and the library's own messages quote it."""
    headers = {"Idempotency-Key": message["id"]}
    try:
        with requests.post(
            address, json=message, headers=headers, timeout=_TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as answer:
            return None if 200 <= answer.status_code < 300 else f"It answered with status {answer.status_code}."
    except (requests.RequestException, ValueError) as error:
        return f"It was not reached ({type(error).__name__}). Check programme.webhook."
