"""TOML files that people edit. A mistake names its key and the nearest right one."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from ..errors import PqcityError

T = TypeVar("T")
Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
NotNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


def load(path: Path, shape: type[T]) -> T:
    """Reads `path` as the Struct `shape`, whose `__post_init__` may raise `ValueError`."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_keys(table, inspect.type_info(shape), shape, "")
        return msgspec.convert(table, shape, strict=False)
    except UnicodeDecodeError:
        raise PqcityError(f"{path} is not UTF-8. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise PqcityError(
            f"{path}: {error}. Text goes in straight quotes, a path with backslashes in single "
            "ones, and a key may stand only once."
        ) from None
    except (msgspec.ValidationError, RecursionError) as error:
        raise PqcityError(f"{path}: {str(error).replace('`$.', '`')}") from None


def quote(text: str) -> str:
    """`text` as a TOML string."""
    return msgspec.json.encode(text).decode()


def _check_keys(value: Any, shape: inspect.Type, top: type, where: str) -> None:
    match shape, value:
        case inspect.StructType(fields=fields), dict():
            known = {field.encode_name: field.type for field in fields}
            for key, inner in value.items():
                if key not in known:
                    advice = _advice(key, list(known), top)
                    raise msgspec.ValidationError(f"unknown key {where + key!r}. {advice}")
                _check_keys(inner, known[key], top, f"{where}{key}.")
        case inspect.UnionType(types=options), _:
            for option in options:
                _check_keys(value, option, top, where)
        case inspect.ListType(item_type=item), list():
            for inner in value:
                _check_keys(inner, item, top, where)
        case inspect.DictType(value_type=item), dict():
            for key, inner in value.items():
                _check_keys(inner, item, top, f"{where}{key}.")


def _advice(key: str, known: list[str], top: type) -> str:
    if key in {field.encode_name for field in msgspec.structs.fields(top)}:
        return "Move it above the first [section]."
    return f"Did you mean {difflib.get_close_matches(key.lower(), known, 1, 0)[0]!r}?"
