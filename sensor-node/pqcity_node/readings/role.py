"""Whether this process is a node or a gateway, for advice that names a command."""

_role = "node"


def set_role(role: str = "node") -> None:
    """Before any thread starts."""
    global _role
    _role = role


def command(words: str) -> str:
    return f"pqcity {_role} {words}"
