"""Which roles may open each page and take each action. What is not listed here is refused to all."""

from collections.abc import Collection

from storage.tables.people import Role

_ALL, _ADMIN = frozenset(Role), frozenset({Role.ADMIN})
_CLINICAL, _CLERICAL = _ADMIN | {Role.RADIOLOGIST}, _ADMIN | {Role.COORDINATOR}

PUBLIC = frozenset(
    {"static", "access.login", "oidc.start", "oidc.finish"}
    | {"monitoring.health", "monitoring.ready", "monitoring.metrics"}
)
# By Flask's endpoint, or by the name of an action on an exam.
RIGHTS = {
    **dict.fromkeys(("access.logout", "access.password", "pages.index", "pages.exam", "pages.picture"), _ALL),
    **dict.fromkeys(("reading.worklist", "reading.launch", "reading.picture", "api.exam"), _ALL),
    **dict.fromkeys(("reading.sign", "api.sign"), frozenset({Role.RADIOLOGIST})),
    **dict.fromkeys(("retry", "reanalyse", "resend", "dismiss", "reinstate"), _CLINICAL),
    **dict.fromkeys(("use-series", "use-prior", "exclude-prior", "auto-prior"), _CLINICAL),
    **dict.fromkeys(("export", "link", "unlink"), _CLERICAL),
    **dict.fromkeys(("programme.recall", "programme.patient", "programme.figures", "programme.plot"), _ALL),
    **dict.fromkeys(("programme.record", "programme.remove"), _ALL),
    **dict.fromkeys(("programme.spreadsheet", "programme.upload"), _CLERICAL),
    **dict.fromkeys(("delete", "pages.purge", "pages.system", "pages.echo_peer"), _ADMIN),
}


def allows(roles: Collection[str], what: str) -> bool:
    return not RIGHTS.get(what, frozenset()).isdisjoint(roles)
