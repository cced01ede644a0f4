"""What an admin can do to users, and the check of a password. Each change is audited."""

import hmac
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from werkzeug.security import check_password_hash, generate_password_hash

from dicom_node.errors import UserError
from dicom_node.settings import SHORTEST_PASSWORD
from dicom_node.site import Site
from storage import logins, users
from storage.errors import NotAllowed
from storage.tables.people import Role, User

_NAME = re.compile(r"\w[\w.@+'-]{0,63}")
_LONGEST_FULL_NAME = 64  # bytes, of a DICOM person name


def plain_name(typed: str) -> str:
    return unicodedata.normalize("NFKC", typed).strip().casefold()


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def person_name(text: str) -> str:
    """As much of it as a DICOM person name can hold."""
    printable = "".join(letter if letter.isprintable() and letter not in "\\=" else " " for letter in text)
    return "^".join(printable.split("^")[:5]).encode()[:_LONGEST_FULL_NAME].decode(errors="ignore").strip(" ^")


def add(site: Site, name: str, roles: Collection[str], password: str, full_name: str, actor: str) -> str:
    if not is_name(name := plain_name(name)):
        raise UserError("A user's name is up to 64 letters, digits and any of . _ - + ' @, with no space.")
    user = User(
        name=name, full_name=person_name(full_name), roles=_roles(site, name, roles), password_hash=_hashed(password)
    )
    users.add(site.database, user, actor)
    return f"Added {name}."


def add_configured_admin(site: Site) -> None:
    """The account that `console.password` opens."""
    if site.settings.console.password:
        with suppress(NotAllowed):
            users.add(site.database, User(name=plain_name(site.settings.console.user), roles=[Role.ADMIN]), "node")


def set_password(site: Site, name: str, password: str, actor: str) -> str:
    done, hashed = f"Changed the password of {name}, and ended their logins.", _hashed(password)
    with users.changing(site.database, name, done, actor) as user:
        _require_local(user)
        user.password_hash, user.logins = hashed, [login for login in user.logins if login.is_token]
    return done


def set_roles(site: Site, name: str, roles: Collection[str], actor: str) -> str:
    roles = _roles(site, name, roles)
    with users.changing(site.database, name, done := f"Made {name} {' and '.join(roles)}.", actor) as user:
        _require_local(user)
        user.roles = roles
    return done


def disable(site: Site, name: str, actor: str) -> str:
    with users.changing(site.database, name, done := f"Disabled {name}, with every login and token.", actor) as user:
        user.disabled, user.logins = True, []
    return done


def enable(site: Site, name: str, actor: str) -> str:
    with users.changing(site.database, name, done := f"Enabled {name}.", actor) as user:
        user.disabled = False
    return done


def revoke(site: Site, name: str, actor: str) -> str:
    with users.changing(site.database, name, done := f"Revoked the logins and tokens of {name}.", actor) as user:
        user.logins = []
    return done


def new_token(site: Site, name: str, actor: str) -> str:
    """Only for a local user: the node would never hear that the provider had taken a role away."""
    token, secret = logins.new(is_token=True)
    with users.changing(site.database, name, f"Made a token for {name}.", actor) as user:
        _require_local(user)
        if user.disabled:
            raise UserError(f"{name} is disabled.")
        user.logins.append(token)
    return secret


def listed(site: Site) -> list[dict[str, Any]]:
    return [
        {
            "name": user.name,
            "full_name": user.full_name,
            "roles": user.roles,
            "source": "oidc" if user.subject else "local",
            "disabled": user.disabled,
            "tokens": sum(login.is_token for login in user.logins),
        }
        for user in users.everyone(site.database)
    ]


def is_password_of(site: Site, user: User | None, password: str) -> bool:
    """It takes as long for a name that does not exist."""
    if user and user.password_hash:
        is_right = check_password_hash(user.password_hash, _composed(password))
    else:
        generate_password_hash(password)
        is_right = False
    return user is not None and not user.disabled and (is_right or _is_configured_password(site, user, password))


def _is_configured_password(site: Site, user: User, password: str) -> bool:
    """It may be known to several people, so it never opens an account that can sign."""
    console = site.settings.console
    if not console.password or (user.name, user.roles, user.subject) != (plain_name(console.user), [Role.ADMIN], None):
        return False
    return hmac.compare_digest(password.encode(), console.password.get_secret_value().encode())


def _roles(site: Site, name: str, roles: Collection[str]) -> list[str]:
    if name == plain_name(site.settings.console.user) and set(roles) != {Role.ADMIN}:
        raise UserError(f"{name} is console.user, which is an admin and nothing else. Choose another name.")
    return sorted(set(roles))


def _require_local(user: User) -> None:
    if user.subject:
        raise UserError(f"{user.name} comes from the OIDC provider, which holds their password and roles.")


def _hashed(password: str) -> str:
    if len(password) < SHORTEST_PASSWORD or not _composed(password).isprintable():
        raise UserError(f"A password has at least {SHORTEST_PASSWORD} characters, all printable and in UTF-8.")
    return generate_password_hash(_composed(password))


def _composed(password: str) -> str:
    """Keyboards differ in how they send an accent."""
    return unicodedata.normalize("NFKC", password)
