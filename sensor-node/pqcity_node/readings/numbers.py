"""Numbers as spreadsheets, loggers and firmware write them."""

import re
from collections.abc import Callable

from msgspec import Raw

from .unusable import Ambiguous

MAX_CHARACTERS = 64
NOT_A_NUMBER = r"[-+]?(?i:nan(?:\(\w*\))?|inf(?:inity)?|ovf)"  # as C and Arduino print it
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")  # 1,234 or 1.234
_NOT_A_NUMBER = re.compile(NOT_A_NUMBER)
_MISSING = re.compile(rf"{NOT_A_NUMBER}|(?i:n/?a|null|none)|[-–—]*|#[A-Z/0]+[!?]?")  # noqa: RUF001
_PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_AS_IN_JSON = re.compile(r"-?(?:0|[1-9][0-9]{0,20})(?:\.[0-9]{1,20})?")
_SYMBOL = (
    r"[mµμukMG]?(?:Wh?|VAh?|[Vv][Aa][Rr]h?|V|Ah?|Hz|Pa|bar|Ω|[Oo]hm|Sv|J)|[hd]Pa|(?:mm|in)Hg|psi"
    r"|[mµμunk]?g|[mµμuck]?m[23²³]?|m?[lL]|[mµμu]S|m?s|sec|min|h|ft|in|mph|kph|kn|kt|rpm|pp[mbt]"
    r"|lx|[Ll]ux|dB(?:m|A|C|\([AC]\))?|NTU|pH|(?:[°º*]|deg) ?[CF]?|[CFK℃℉‰]|% ?(?:RH|rh|rH)?"
)
_KNOWN_UNIT = re.compile(rf"(.*?[0-9]) ?((?:{_SYMBOL})(?:/(?:{_SYMBOL}))?)")
_ANY_UNIT = re.compile(r"(.*?[0-9]) ([^\W\d][\w/°%]{0,9})")
_EXPONENT = r"(?P<exponent>[eE][-+]?[0-9]{1,3})?"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:[{other} '][0-9]{{3}})+)"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?{_EXPONENT}"
    )
    for mark, other in (".,", ",.")
}
_PLAIN_SIGNS = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '") | {
    code + 0xFEE0: code
    for code in b"+,-.0123456789"  # their full-width forms
}
_NEGATIVE = re.compile(r"\(([0-9][0-9., ]*)\)|([0-9][0-9., ]*)-")  # as spreadsheets may show it

Decimals = Callable[[str], str | None]  # gives the decimal mark to assume for a number's text


def value_of(cell: str, decimal: str | None) -> tuple[Raw | bool | str | None, str | None]:
    """For a format in which all is text. The value, None if it is missing, and any unit."""
    if _AS_IN_JSON.fullmatch(cell) and (decimal == "." or "." not in cell):  # nearly every cell
        return Raw(cell.encode()), None
    if _MISSING.fullmatch(cell):
        return None, None
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true", None
    if len(cell) <= MAX_CHARACTERS:
        text, unit = _split_unit(cell.removeprefix("'"), _KNOWN_UNIT, _ANY_UNIT)
        if parts := _NEGATIVE.fullmatch(text):
            text = "-" + (parts[1] or parts[2])
        if number := _number(text, decimal, cell):
            return number, unit
    return cell.encode(errors="surrogateescape").decode(errors="replace"), None


def value_in_string(string: str, decimal: str | None) -> tuple[Raw | str | None, str | None]:
    """For a format that has numbers of its own, so that a string may well be meant as text.

    A plain number stays a string, which the server reads. So does "200 OK" or "555 123".
    """
    bare = string.strip()
    if _NOT_A_NUMBER.fullmatch(bare):
        return None, None
    if len(bare) > MAX_CHARACTERS or _PLAIN.fullmatch(bare):
        return string, None
    text, unit = _split_unit(bare, _KNOWN_UNIT)
    is_code = re.fullmatch(r"0[0-9,]+", text) and "0," not in text[:2]
    if is_code or (" " in text and not unit) or (text.count(",") > 1 and not (decimal or unit)):
        return string, None
    number = _number(text, decimal or ("." if "." in text else None), string)
    return (number, unit) if number else (string, None)


def decimal_mark(cell: str) -> str | None:
    """The mark, if this cell can be read with only one."""
    text = cell[:MAX_CHARACTERS].translate(_PLAIN_SIGNS)
    marks = [mark for mark in ".," if _digits(text, mark)]
    return marks[0] if len(marks) == 1 else None


def _split_unit(written: str, *units: re.Pattern[str]) -> tuple[str, str | None]:
    text = written.translate(_PLAIN_SIGNS)
    if not _PLAIN.fullmatch(text):
        for unit in units:
            if parts := unit.fullmatch(text):
                return parts[1], parts[2]
    return text, None


def _number(text: str, decimal: str | None, written: str) -> Raw | None:
    if not decimal and _AMBIGUOUS.fullmatch(text):
        raise Ambiguous(f'{written} may have decimals or thousands. Set decimal = "," or "."')
    for mark in ",." if decimal == "," else ".,":
        if digits := _digits(text, mark):
            return Raw(digits.encode())
    return None


def _digits(text: str, mark: str) -> str | None:
    parts = _NUMBERS[mark].fullmatch(text)
    if not parts or not (parts["whole"] or parts["fraction"]):
        return None
    whole = re.sub(r"\D", "", parts["whole"]).lstrip("0") or "0"
    fraction = "." + parts["fraction"] if parts["fraction"] else ""
    return parts["sign"].strip("+") + whole + fraction + (parts["exponent"] or "")
