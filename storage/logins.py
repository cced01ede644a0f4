"""Console logins and API tokens. Only a digest of each secret is kept, and deleting its row revokes it."""

import secrets
from hashlib import sha256

from sqlalchemy import ColumnElement, delete, select, update

from storage import clock
from storage.database import Database
from storage.tables.people import Login, User

IDLE_SECONDS, LONGEST_SECONDS = 30 * 60, 12 * 3600  # of a login; a token lasts until it is revoked
_NOTED_EVERY_SECONDS = 60


def new(*, is_token: bool) -> tuple[Login, str]:
    """The row, and its secret."""
    secret, now = f"ldct_{secrets.token_hex(32)}", clock.now()
    return Login(digest=_digest(secret), is_token=is_token, started_at=now, used_at=now), secret


def begin(database: Database, user: User) -> str | None:
    """The secret of a console login. None if the user has been disabled, or given another password, since the check."""
    login, secret = new(is_token=False)
    with database.writing() as session:
        current = session.get_one(User, user.id, with_for_update=True)
        if current.disabled or current.password_hash != user.password_hash:
            return None
        session.execute(delete(Login).where(_has_expired()))
        login.user_id = user.id
        session.add(login)
    return secret


def user_of(database: Database, secret: str, *, is_token: bool) -> User | None:
    query = select(User, Login).join(Login).where(Login.digest == _digest(secret), Login.is_token == is_token)
    with database.reading() as session:
        found = session.execute(query.where(~User.disabled, ~_has_expired())).first()
    if found is None:
        return None
    user, login = found
    if clock.now() - login.used_at > _NOTED_EVERY_SECONDS:
        with database.writing() as session:
            session.execute(update(Login).where(Login.digest == login.digest).values(used_at=clock.now()))
    return user


def end(database: Database, secret: str) -> None:
    with database.writing() as session:
        session.execute(delete(Login).where(Login.digest == _digest(secret), ~Login.is_token))


def _has_expired() -> ColumnElement[bool]:
    now = clock.now()
    return ~Login.is_token & ((Login.used_at < now - IDLE_SECONDS) | (Login.started_at < now - LONGEST_SECONDS))


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()
