"""Works around how QGIS (3.44) reads numbers.

It cuts an integer to 32 bits, and then drops each Observation whose id it seems to have seen. A
number beyond a double's range makes it abort. It holds ids and results as text anyway.
"""

import math
import re

_STRING_OR_NUMBER = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(-?\d++)([-+.\deE]*+)')


def is_client(user_agent: str) -> bool:
    return "QGIS/" in user_agent


def readable(body: bytes) -> bytes:
    """The same JSON, with the numbers that QGIS would misread in quotes."""
    return _STRING_OR_NUMBER.sub(_quoted_if_large, body)


def _quoted_if_large(found: re.Match[bytes]) -> bytes:
    largest = math.inf if found[2] else 2**31
    return b'"%s"' % found[0] if found[1] and abs(float(found[0])) >= largest else found[0]
