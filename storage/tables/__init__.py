"""The database: the truth for everything but the images. Times are `clock.now()`, and a `due_at` of 0 is at once."""

from storage.tables import exams, messages, people, programme  # noqa: F401 - so that the metadata holds every table
