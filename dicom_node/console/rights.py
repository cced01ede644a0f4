"""Which roles may open each page and take each action. What is not listed here is refused to all."""

from collections.abc import Collection

from storage.tables.people import Role

_ALL, _ADMIN, _RADIOLOGIST = frozenset(Role), frozenset({Role.ADMIN}), frozenset({Role.RADIOLOGIST})
_CLINICAL, _CLERICAL = _ADMIN | _RADIOLOGIST, _ADMIN | {Role.COORDINATOR}

PUBLIC = frozenset(
    {"static", "access.login", "oidc.start", "oidc.finish"}
    | {"monitoring.health", "monitoring.ready", "monitoring.metrics"}
)
# By Flask's endpoint, or by the name of an action on an exam.
RIGHTS = {
    **dict.fromkeys(("access.logout", "access.password", "pages.index", "pages.exam", "pages.picture"), _ALL),
    **dict.fromkeys(("reading.worklist", "reading.launch", "reading.page", "api.exam"), _ALL),
    **dict.fromkeys(("viewer.draft", "viewer.scan", "viewer.priors", "viewer.slices"), _ALL),
    **dict.fromkeys(("viewer.change", "viewer.undo", "viewer.discard"), _RADIOLOGIST),
    **dict.fromkeys(("viewer.sign", "viewer.decline", "api.sign"), _RADIOLOGIST),
    **dict.fromkeys(("retry", "reanalyse", "resend", "close", "dismiss", "reinstate"), _CLINICAL),
    **dict.fromkeys(("use-series", "use-prior", "exclude-prior", "auto-prior"), _CLINICAL),
    **dict.fromkeys(("export", "link", "unlink"), _CLERICAL),
    **dict.fromkeys(("programme.recall", "programme.patient", "programme.figures", "programme.plot"), _ALL),
    **dict.fromkeys(("programme.record", "programme.remove"), _ALL),
    **dict.fromkeys(("programme.spreadsheet", "programme.upload"), _CLERICAL),
    **dict.fromkeys(("delete", "pages.purge", "system.page", "system.echo", "system.forget", "system.audit"), _ADMIN),
}


def allows(roles: Collection[str], what: str) -> bool:
    return not RIGHTS.get(what, frozenset()).isdisjoint(roles)
