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
    lines, old_lines = data.splitlines(), earlier.rstrip().splitlines()
    if not old_lines or lines[-1] == old_lines[-1]:
        return None
    is_part_of_a_line = (
        not data.endswith(b"\n")
        and lines[-1] not in old_lines
        and any(line.startswith(lines[-1]) for line in old_lines)
    )
    if is_part_of_a_line or len(data) % BLOCK_BYTES == 0:
        return "seems to be cut short. If it is whole, add an empty line at its end."
    return None


def is_only_comments(data: bytes) -> bool:
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()
    return all(line.strip()[:1] in (b"", b"#") for line in lines)
