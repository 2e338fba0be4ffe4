"""TOML files that people edit. A mistake names its key and the nearest right one."""

import difflib
import tomllib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from ..errors import PqcityError

T = TypeVar("T")
Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
NotNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def load(path: Path, shape: type[T]) -> T:
    """Reads `path` as the Struct `shape`, whose `__post_init__` may raise `ValueError`."""
    try:
        return convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), shape)
    except UnicodeDecodeError:
        raise PqcityError(f"{path} is not UTF-8. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise PqcityError(
            f"{path}: {error}. Text goes in straight quotes, a path with backslashes in single "
            "ones, and a key may stand only once."
        ) from None
    except (PqcityError, RecursionError) as error:
        raise PqcityError(f"{path}: {error}") from None


def convert(table: dict[str, Any], shape: type[T]) -> T:
    """Where the shape offers tagged Structs, a section that names no tag is given the first's."""
    try:
        _check_keys(table, _describe(shape), shape, "")
        return msgspec.convert(table, shape, strict=False)
    except msgspec.ValidationError as error:
        raise PqcityError(str(error).replace("`$.", "`")) from None


def quote(text: str) -> str:
    """`text` as a TOML string."""
    return msgspec.json.encode(text).decode()


def _check_keys(value: Any, shape: inspect.Type, top: type, where: str) -> None:
    options = shape.types if isinstance(shape, inspect.UnionType) else (shape,)
    sections = [option for option in options if isinstance(option, inspect.StructType)]
    if sections and isinstance(value, dict):
        _check_section(value, sections, top, where)
    for option in options:
        match option, value:
            case inspect.LiteralType(values=choices), str() if len(
                options
            ) == 1 and value not in map(str, choices):
                raise PqcityError(
                    f"{where[:-1]} cannot be {value!r}; give {' or '.join(map(repr, choices))}."
                )
            case inspect.ListType(item_type=item), list():
                for inner in value:
                    _check_keys(inner, item, top, where)
            case inspect.DictType(value_type=item), dict():
                for key, inner in value.items():
                    _check_keys(inner, item, top, f"{where}{key}.")


def _check_section(
    table: dict[str, Any], options: list[inspect.StructType], top: type, where: str
) -> None:
    keys = {str(one.tag): {f.encode_name: f.type for f in one.fields} for one in options}
    tag_key, tag = options[0].tag_field, str(options[0].tag)
    if tag_key and (tag := str(table.get(tag_key, tag))) not in keys:
        raise PqcityError(f"unknown {where}{tag_key} {tag!r}. {_nearest(tag, keys)}")
    for key, inner in table.items():
        if key in keys[tag]:
            _check_keys(inner, keys[tag][key], top, f"{where}{key}.")
        elif key != tag_key:
            advice = _nearest(key, [*keys[tag], *filter(None, [tag_key])])
            if key in {field.encode_name for field in msgspec.structs.fields(top)}:
                advice = "Move it above the first [section]."
            elif owners := [f'"{other}"' for other in keys if key in keys[other]]:
                advice = f"It goes with {tag_key} = {' or '.join(owners)}, and this is {tag}."
            raise PqcityError(f"unknown key {where + key!r}. {advice}")
    if tag_key:
        table[tag_key] = tag


def _nearest(word: str, known: Iterable[str]) -> str:
    return f"Did you mean {difflib.get_close_matches(word.lower(), known, 1, 0)[0]!r}?"
