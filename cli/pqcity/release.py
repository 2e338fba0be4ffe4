"""`pqcity release`: the city's release key, and its signature on a package."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pqcity_core.errors import PqcityError

if TYPE_CHECKING:
    from pqcity_core.disk.package_file import PackageFile
    from pqcity_core.protocol.release import Manifest, ReleaseKey

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
MAX_KEY_BYTES = 10_000_000


@click.group()
def release() -> None:
    """Sign updates for nodes.

    Do so on a machine that is neither server nor node."""


@release.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--signature", default="ML-DSA-87", show_default=True, help="The algorithm.")
@click.option("--replaces", type=FILE, metavar="OLD_FILE", help="Have this key sign the new one.")
def keygen(file: Path, signature: str, replaces: Path | None) -> None:
    """Make a release key in FILE, and print its fingerprint."""
    import pqcity_crypto as crypto
    from pqcity_core.disk import files
    from pqcity_core.protocol.allow import is_sound
    from pqcity_core.protocol.keys import SecretKey
    from pqcity_core.protocol.release import ReleaseKey

    if file.exists() or file.is_symlink():
        raise PqcityError(f"{file} exists. Choose another name.")
    files.check_replaceable(file)
    scheme, old = crypto.signature(signature), _load_key(replaces) if replaces else None
    if not is_sound(scheme.name, "signature"):
        raise PqcityError(f"{scheme.name} is classical or broken. See `pqcity algorithms`.")
    secret = SecretKey.generate(scheme)
    with _writing(file, "Choose another folder."):
        files.save(file, old.replaced_by(secret) if old else ReleaseKey(secret))
    click.echo(fingerprint := secret.public.fingerprint.hex())
    if old:
        advice = "Sign the next release with it. A node that verifies that refuses the old key."
    else:
        advice = (
            f"Pin it with `make deb RELEASE_KEY={fingerprint}`, or with `install --release-key` "
            "on each node or gateway."
        )
    click.echo(f"Keep {file} offline: it can run anything on your nodes. {advice}", err=True)


@release.command()
@click.argument("key", type=FILE)
@click.argument("packages", metavar="PACKAGE...", type=FILE, nargs=-1, required=True)
@click.option(
    "--probation",
    type=click.IntRange(10, 86_400),
    default=600,
    show_default=True,
    help="Seconds for which a node tries it, before it keeps it.",
)
@click.option("--since", type=FILE, metavar="PACKAGE", help="Say what a node on this one fetches.")
def sign(key: Path, packages: tuple[Path, ...], probation: int, since: Path | None) -> None:
    """Make a signed release beside each PACKAGE, which `make deb` built."""
    from pqcity_core.disk import release_file
    from pqcity_core.disk.package_file import PackageFile

    signer, earlier = _load_key(key), PackageFile(since) if since else None
    for path in packages:
        package = PackageFile(path)
        build = package.build
        out = path.with_name(f"pqcity_{build.version}_{build.architecture}.release")
        click.echo(f"Compressing {len(package.contents):,} files of {path}.", err=True)
        with _writing(out, "Copy the package to a writable folder, and sign it there."):
            manifest = release_file.write(
                out, build, package.contents, package.links, signer, probation=probation
            )
        click.echo(out)
        if earlier:
            click.echo(_cost(out, manifest, earlier), err=True)


@contextmanager
def _writing(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PqcityError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from None


def _load_key(path: Path) -> "ReleaseKey":
    import json
    from contextlib import suppress

    import msgspec

    from pqcity_core.protocol.keys import Purpose, Signer, Verifier
    from pqcity_core.protocol.release import ReleaseKey
    from pqcity_crypto import CryptoError

    try:
        with path.open("rb") as file:  # `json` reads whatever encoding an editor saved it in
            key = msgspec.convert(json.loads(file.read(MAX_KEY_BYTES)), ReleaseKey)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise PqcityError(f"{path} is not a key that `pqcity release keygen` made.") from None
    with suppress(CryptoError):
        signature = Signer(key.secret).sign(Purpose.RELEASE, b"")
        if Verifier(key.secret.public).holds(Purpose.RELEASE, b"", signature):
            return key
    raise PqcityError(f"{path} is damaged, or its algorithm is not installed. Use another copy.")


def _cost(out: Path, manifest: "Manifest", earlier: "PackageFile") -> str:
    import hashlib
    from contextlib import closing

    from pqcity_core.disk.release_file import ReleaseFile

    version, architecture = earlier.build.version, earlier.build.architecture
    if architecture != manifest.architecture:
        return f"No size: this is for {manifest.architecture}, and --since is for {architecture}."
    if manifest.serial <= earlier.build.serial:
        return (
            f"A node on {version} refuses it, since {manifest.version} is not later. Commit before "
            "`make deb`, and give --since a copy of the earlier package."
        )
    held = {each.path: hashlib.sha256(each.data).digest() for each in earlier.contents}
    sizes = {
        each.hash: each.packed_size for each in manifest.files if held.get(each.path) != each.hash
    }
    with closing(ReleaseFile(out)) as signed:
        total = len(signed.signed()) + sum(sizes.values())
    return (
        f"A node on {version} fetches {total / 1e6:,.2f} MB: "
        f"the manifest, and {len(sizes):,} of {len(manifest.files):,} files."
    )
