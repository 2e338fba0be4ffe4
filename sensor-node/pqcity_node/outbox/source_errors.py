"""A source's error is always shown after the source's name, so it is stored without that name."""

import re


def without_name(source: str, error: str) -> str:
    """A file's source is often named by a relative path, where its error starts with the whole."""
    name = re.escape(source)
    if start := re.match(rf"(?:/[^:,]*/)?{name}(?:(?P<label>[:,] )| (?=[a-z]))", error):
        return ("" if start["label"] else "It ") + error[start.end() :]
    return re.sub(rf"\A(Cannot \w+) {name}(?=: |\.\Z)", r"\1 it", error)
