"""The keys that say how a table is read."""

import codecs
from typing import ClassVar

from ..reading import NoData
from ..rule import FieldRule

USUAL_NO_DATA = -9999


class TableRule(FieldRule, kw_only=True, frozen=True):
    """`time` is a column's title, or the titles of the columns that hold a time between them."""

    usual_no_data: ClassVar[NoData] = USUAL_NO_DATA

    columns: tuple[str, ...] = ()  # the titles of a file that has none; "" skips a column
    encoding: str = "utf-8"
    no_data: NoData | dict[str, NoData] = USUAL_NO_DATA

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError('encoding must be a name such as "cp1252" or "utf-16"') from None
