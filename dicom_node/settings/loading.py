"""Read the file, and say what is wrong with it."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from dicom_node.errors import UserError
from dicom_node.settings.values import Section
from dicom_node.settings.whole import Settings


def load_settings(path: Path) -> Settings:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. `ldct-node init` writes one.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8. Save it again with that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and use / in paths."
        ) from error
    _anchor_paths(values, Settings, path.absolute().parent)
    problems = [_unknown((key,)) for key in values if key not in Settings.model_fields]
    try:
        if not problems:
            return Settings(**values)
    except ValidationError as error:
        problems = [_explain(problem) for problem in error.errors()]
    except SettingsError as error:
        problems = [f"{error}: give a list as JSON"]
    raise UserError("\n  ".join([f"{path} has mistakes:", *problems]))


def subsections(model: type[BaseModel]) -> dict[str, type[Section]]:
    """Its keys that hold a section, or a list of them."""
    kinds = {key: (get_args(field.annotation) or (field.annotation,))[0] for key, field in model.model_fields.items()}
    return {key: kind for key, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, Section)}


def _anchor_paths(values: object, model: type[BaseModel], folder: Path) -> None:
    """A relative path starts at the file's folder."""
    for table in values if isinstance(values, list) else [values]:
        if not isinstance(table, dict):
            continue
        for key, section in subsections(model).items():
            _anchor_paths(table.get(key), section, folder)
        for key, field in model.model_fields.items():
            if field.annotation in (Path, Path | None) and isinstance(table.get(key), str):
                table[key] = folder / os.path.expanduser(table[key])


def _key(place: tuple[int | str, ...]) -> str:
    place = tuple(part for part in place if part != "[key]")
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")


def _unknown(place: tuple[int | str, ...]) -> str:
    name = str(place[-1]).lower()
    model: type[BaseModel] = Settings
    for part in place[:-1]:
        model = subsections(model).get(str(part), model)
    known = model.model_fields
    homes = [f"[{key}]" for key, section in subsections(Settings).items() if name in section.model_fields]
    if homes and name not in known:
        return f"{_key(place)}: unknown key here. It belongs under {' or '.join(homes)}."
    return f"{_key(place)}: unknown key. Did you mean {difflib.get_close_matches(name, known, 1, 0)[0]}?"


def _explain(problem: ErrorDetails) -> str:
    place = problem["loc"]
    variable = f"LDCT_{'__'.join(map(str, place))}".upper()
    return _cause(problem) + (f" (from {variable} in the environment)" if os.environ.get(variable) else "")


def _cause(problem: ErrorDetails) -> str:
    place = problem["loc"]
    if problem["type"] == "extra_forbidden":
        return _unknown(place)
    is_section = len(place) == 1 or (len(place) == 2 and place[1] in ("archives", "destinations"))
    cause = {
        "missing": "is required",
        "tuple_type": f"must be a list: write {f'[[{_key(place)}]]' if is_section else 'it in square brackets'}",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{_key(place)}: {cause}" if place else cause
