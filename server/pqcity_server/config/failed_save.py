"""Recognises what a failed save leaves of a settings file. Much of that is still valid TOML."""

BLOCK_BYTES = 4096  # a full disk ends a file at a multiple of this


def damage(data: bytes, earlier: bytes) -> str | None:
    """What is wrong with `data`, as words that follow the file's name. `earlier` was whole.

    A file that ends early on a line break looks like one whose last lines were deleted on purpose,
    so it passes unless it also ends with a block.
    """
    if b"\0" in data and not data.startswith((b"\xff\xfe", b"\xfe\xff")):  # those start UTF-16
        return "holds NUL bytes, as after a power cut."
    if not data.strip():
        return "is empty."
    last, old_lines = data.rstrip().splitlines()[-1], earlier.rstrip().splitlines()
    if earlier.startswith(data):
        ends_in_mid_line = not data.endswith(b"\n") and earlier[len(data) :][:1] not in b"\r\n"
    else:  # the save that failed had edits
        is_a_start = last not in old_lines and any(line.startswith(last) for line in old_lines)
        ends_in_mid_line = is_a_start and data.endswith(last)
    ends_with_a_block = len(data) % BLOCK_BYTES == 0 and old_lines[-1:] not in ([], [last])
    if ends_in_mid_line or ends_with_a_block:
        return "seems to be cut short. If it is whole, add an empty line at its end."
    return None


def is_only_comments(data: bytes) -> bool:
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()
    return all(line.strip()[:1] in (b"", b"#") for line in lines)
