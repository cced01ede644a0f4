"""Who may use the console and the API. A user is disabled and never deleted, so an audited name means one person."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from storage.database import Database, record
from storage.errors import NotAllowed
from storage.spool import digest
from storage.tables.people import Role, User


def everyone(database: Database) -> list[User]:
    """With their logins."""
    with database.reading() as session:
        return list(session.scalars(select(User).order_by(User.name).options(selectinload(User.logins))))


def roles_in_use(database: Database) -> set[str]:
    with database.reading() as session:
        return {role for roles in session.scalars(select(User.roles).where(~User.disabled)) for role in roles}


def named(database: Database, name: str) -> User | None:
    with database.reading() as session:
        return _named(session, name)


def add(database: Database, user: User, actor: str) -> None:
    with database.writing() as session:
        if _named(session, user.name):
            raise NotAllowed(f"There is a user {user.name} already.")
        session.add(user)
        record(session, None, f"Added the user {user.name}, as {' and '.join(user.roles)}.", actor)


@contextmanager
def changing(database: Database, name: str, what: str, actor: str) -> Iterator[User]:
    """In one transaction with `what`, its line in the audit trail. Raises NotAllowed if there is no such user."""
    with database.writing() as session:
        if (user := _named(session, name, lock=True)) is None:
            raise NotAllowed("There is no such user. `ldct-node user list` names them.")
        yield user
        record(session, None, what, actor)


def from_provider(database: Database, subject: str, name: str, full_name: str, roles: Collection[Role]) -> User | None:
    """The provider's word replaces the roles. None for a stranger without any. A name alone never finds a user."""
    with database.writing() as session:
        user = session.scalar(select(User).where(User.subject == subject).with_for_update())
        if user is None and not roles:
            return None
        if user is None:
            user = User(name=f"{name}-{digest(subject)[:8]}" if _named(session, name) else name, subject=subject)
            session.add(user)
        if user.roles != sorted(roles):
            record(session, None, f"The provider makes {user.name} {' and '.join(sorted(roles)) or 'nothing'}.")
        user.roles, user.full_name = sorted(roles), full_name
        if not roles:
            user.logins = []
        return user


def _named(session: Session, name: str, *, lock: bool = False) -> User | None:
    query = select(User).where(User.name == name)
    return session.scalar(query.with_for_update() if lock else query) if name.isprintable() else None
