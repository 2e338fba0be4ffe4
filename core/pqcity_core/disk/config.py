"""TOML files that people edit. A mistake names its key, and the right one if that is clear."""

import difflib
import io
import tomllib
from collections.abc import Callable, Collection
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
NEAR_MISS = 0.75  # the share of two words' letters that match, as in `host` and `hist`
_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def load(path: Path, shape: type[T]) -> T:
    """Reads `path` as the Struct `shape`, whose `__post_init__` may raise `ValueError`."""
    return parse(path.read_bytes(), shape, path)


def parse(data: bytes, shape: type[T], path: Path) -> T:
    """As `load`, for what has been read from `path` already."""
    try:
        return convert(tomllib.loads(text := decode(data)), shape)
    except UnicodeDecodeError:
        raise PqcityError(f"{path} is not UTF-8. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        pasted = " Retype the file's no-break spaces, which pasting brings." * ("\xa0" in text)
        raise PqcityError(
            f"{path}: {error}. Text goes in straight quotes, a path with backslashes in single "
            f"ones, and a key may stand only once.{pasted}"
        ) from None
    except (PqcityError, RecursionError) as error:
        raise PqcityError(f"{path}: {error}") from None


def decode(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()


def convert(table: dict[str, Any], shape: type[T]) -> T:
    """Where the shape offers tagged Structs, a section that names no tag is given the first's."""
    try:
        _check_keys(table, _describe(shape), shape, "", repeated=False)
        return msgspec.convert(table, shape, strict=False)
    except msgspec.ValidationError as error:
        raise PqcityError(str(error).replace("`$.", "`")) from None


def quote(text: str) -> str:
    """`text` as a TOML string."""
    return msgspec.json.encode(text).decode()


def _check_keys(value: Any, shape: inspect.Type, top: type, where: str, *, repeated: bool) -> None:
    """`repeated` is whether the value lies in a [[section]], of which there may be several."""
    options = _options(shape)
    sections = [option for option in options if isinstance(option, inspect.StructType)]
    if sections and isinstance(value, dict):
        _check_section(value, sections, top, where, repeated=repeated)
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
                    _check_keys(inner, item, top, where, repeated=True)
            case inspect.DictType(value_type=item), dict():
                for key, inner in value.items():
                    _check_keys(inner, item, top, f"{where}{key}.", repeated=repeated)


def _check_section(
    table: dict[str, Any],
    options: list[inspect.StructType],
    top: type,
    where: str,
    *,
    repeated: bool,
) -> None:
    keys = {str(one.tag): {f.encode_name: f.type for f in one.fields} for one in options}
    tag_key, tag = options[0].tag_field, str(options[0].tag)
    if tag_key and (tag := str(table.get(tag_key, tag))) not in keys:
        raise PqcityError(f"unknown {where}{tag_key} {tag!r}. {_suggestion(tag, keys)}")
    for key, inner in table.items():
        if key in keys[tag]:
            _check_keys(inner, keys[tag][key], top, f"{where}{key}.", repeated=repeated)
        elif key != tag_key:
            is_top = key in {field.encode_name for field in msgspec.structs.fields(top)}
            if owners := [f'"{other}"' for other in keys if key in keys[other]]:
                advice = f"It goes with {tag_key} = {' or '.join(owners)}, and this is {tag}."
            elif is_top and repeated:
                advice = (
                    f"One [[{where[:-1]}]] cannot have its own. Above the first [section], it "
                    "holds for all."
                )
            elif is_top:
                advice = "Move it above the first [section]."
            elif homes := _sections_with(key, keys[tag], where):
                advice = f"It goes under {' or '.join(homes)}."
            else:
                advice = _suggestion(key, [*keys[tag], *filter(None, [tag_key])])
            raise PqcityError(f"unknown key {where + key!r}. {advice}")
    if tag_key:
        table[tag_key] = tag


def _options(shape: inspect.Type) -> tuple[inspect.Type, ...]:
    return shape.types if isinstance(shape, inspect.UnionType) else (shape,)


def _sections_with(key: str, fields: dict[str, inspect.Type], where: str) -> list[str]:
    """The headings of those among `fields` that are sections, and that have this key."""
    headings = []
    for name, shape in fields.items():
        heading = f"[{where}{name}]"
        if isinstance(shape, inspect.ListType):
            heading, shape = f"[{heading}]", shape.item_type
        sections = (each for each in _options(shape) if isinstance(each, inspect.StructType))
        if any(field.encode_name == key for each in sections for field in each.fields):
            headings.append(heading)
    return headings


def _suggestion(word: str, known: Collection[str]) -> str:
    """A near miss has a slip of a letter or two, or is a longer or shorter form of the word."""
    word = word.lower().replace("-", "_")
    near = [each for each in known if sorted(each) == sorted(word)]
    near += difflib.get_close_matches(word, known, 1, NEAR_MISS)
    if not near:
        near = [each for each in known if _begin_alike(word, each)]
        if len(near) != 1:
            return f"The choices are {', '.join(sorted(known))}."
    return f"Did you mean {near[0]!r}?"


def _begin_alike(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return len(shorter) >= 3 and longer.startswith(shorter)
