"""Loads botocore's descriptions of the services in a third of its own time, which every cold start spends."""

import gzip
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from botocore.loaders import JSONFileLoader, Loader, create_loader


class _FileLoader(JSONFileLoader):
    def load_file(self, file_path: str) -> Any:
        if (plain := Path(f"{file_path}.json")).is_file():
            return msgspec.json.decode(plain.read_bytes())
        if (zipped := Path(f"{file_path}.json.gz")).is_file():
            return msgspec.json.decode(gzip.decompress(zipped.read_bytes()))
        return None


class _Loader(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        """botocore looks into each of 400 folders, for each type of file. A file that is missing fails when loaded."""
        return _folders(*self.search_paths)


@cache
def _folders(*paths: str) -> list[str]:
    return sorted({each.name for path in map(Path, paths) if path.is_dir() for each in path.iterdir()})


@cache
def loader(data_path: str | None) -> Loader:
    """One for the process, as it keeps what it has loaded."""
    return _Loader(create_loader(data_path).search_paths, _FileLoader(), include_default_search_paths=False)
