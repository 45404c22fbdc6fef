"""Programs that pip cannot install, fetched once from conda-forge into a user cache."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class FetchFailed(Exception):
    """The message is for the user."""


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "joiner"


def programs(name: str, title: str, packages: list[str]) -> Path:
    """The folder that holds the packages' programs."""
    prefix = cache_dir() / name
    # A conda prefix cannot be moved into place, so a marker written last says that it is whole.
    complete = prefix / ".complete"
    if not complete.exists():
        with _cache_lock(name):
            if not complete.exists():
                print(f"Fetching {title} from conda-forge into {prefix}. This happens once.", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(title, packages, prefix))
                complete.touch()
    return prefix / "bin"


async def _install(title: str, packages: list[str], prefix: Path) -> None:
    import rattler
    from rattler import exceptions

    downloads = cache_dir() / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Downloading {len(records)} packages, {megabytes:.0f} MB.", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    except exceptions.SolverError as error:
        raise FetchFailed(f"conda-forge has no build of {title} for {rattler.Platform.current()}.") from error
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        raise FetchFailed(f"Could not fetch {title} from conda-forge: {error}") from error


@contextmanager
def _cache_lock(name: str) -> Iterator[None]:
    """Lets one process at a time fill an entry of the cache."""
    path = cache_dir() / f"{name}.lock"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("w")
    except OSError as error:
        raise FetchFailed(f"Cannot write to {path.parent}: {error.strerror}. XDG_CACHE_HOME moves it.") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
