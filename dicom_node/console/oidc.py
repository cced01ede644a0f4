"""Logging in through the site's OpenID Connect provider: the code flow, with PKCE and a nonce."""

from collections.abc import Mapping
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.flask_client import OAuth
from flask import Blueprint, Flask, abort
from flask.typing import ResponseReturnValue

from dicom_node.admin.users import is_name, person_name, plain_name
from dicom_node.console.guard import audit, log_in
from dicom_node.settings import Oidc
from dicom_node.site import Site
from storage import users
from storage.spool import digest
from storage.tables.people import Role

_SECONDS = 10
_FAULTS = (AuthlibBaseError, OSError, KeyError, ValueError, RuntimeError)


def oidc(app: Flask, site: Site, settings: Oidc) -> Blueprint:
    routes = Blueprint("oidc", __name__)
    provider = OAuth(app).register(
        "provider",
        client_id=settings.client_id,
        client_secret=settings.client_secret.get_secret_value(),
        server_metadata_url=f"{settings.issuer}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *settings.scopes])),
            "code_challenge_method": "S256",
            "default_timeout": _SECONDS,
        },
    )

    @routes.get("/login/oidc")
    def start() -> ResponseReturnValue:
        try:
            if provider.load_server_metadata()["issuer"].rstrip("/") != settings.issuer:
                raise ValueError
            onward: ResponseReturnValue = provider.authorize_redirect(f"{settings.console_url}/login/oidc/callback")
        except _FAULTS as error:
            audit(site, None, f"The OIDC provider cannot be used ({type(error).__name__}). Check oidc.issuer.")
            abort(424, "Single sign-on cannot be reached. Try again, or tell your admin.")
        return onward

    @routes.get("/login/oidc/callback")
    def finish() -> ResponseReturnValue:
        try:
            token = provider.authorize_access_token()
            claims = dict(token["userinfo"])  # of the ID token, which Authlib has verified
            if _claim(claims, settings.roles_claim) is None and "userinfo_endpoint" in provider.server_metadata:
                claims = dict(provider.userinfo(token=token)) | claims
        except _FAULTS as error:
            audit(site, None, f"A login through the OIDC provider failed ({type(error).__name__}).")
            abort(401, "Single sign-on did not succeed. Try again.")
        subject, roles = f"{claims['iss']} {claims['sub']}", _roles(claims, settings)
        user = users.from_provider(site.database, subject, _name(claims, subject), _full_name(claims), roles)
        if user is None or not roles:
            audit(site, None, f"The OIDC provider gives {user.name if user else _name(claims, subject)} no role.")
            abort(403, "You have no role here. Ask your admin for one.")
        return log_in(site, user)

    return routes


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A name with dots may be a path, as Keycloak's `realm_access.roles` is."""
    first, _, rest = name.partition(".")
    if name not in claims and isinstance(claims.get(first), Mapping):
        return _claim(claims[first], rest)
    return claims.get(name)


def _roles(claims: Mapping[str, Any], settings: Oidc) -> list[Role]:
    given = _claim(claims, settings.roles_claim)
    groups = given if isinstance(given, list) else [given]
    return [role for role in Role if any(group in groups for group in getattr(settings, f"{role}s"))]


def _name(claims: Mapping[str, Any], subject: str) -> str:
    names = (plain_name(str(claims.get(key) or "")) for key in ("preferred_username", "email", "sub"))
    return next(filter(is_name, names), f"oidc-{digest(subject)[:8]}")


def _full_name(claims: Mapping[str, Any]) -> str:
    if claims.get("family_name"):
        return person_name(f"{claims['family_name']}^{claims.get('given_name') or ''}")
    return person_name(str(claims.get("name") or ""))
