"""Which units are the same."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(1024)
def plain_unit(unit: str) -> str:
    """So that µg/m³, ug/m^3 and µg m-3 are one unit. Nothing is converted."""
    text = unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u")
    return re.sub(r"m[-\u2212]3$", "/m3", re.sub(r"[\s.·*^()\[\]]", "", text))
