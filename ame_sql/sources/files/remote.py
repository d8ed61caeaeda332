"""Files on S3 or a web server, found and downloaded through fsspec."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ame_sql.errors import AmeError, InputError, require
from ame_sql.sources.files.paths import (
    LAKES,
    Files,
    common_format,
    fits,
    format_of,
    is_iceberg_metadata,
    is_litter,
    lake_refusal,
)

_PATIENCE = 300  # seconds of silence from a web server


@dataclass(frozen=True)
class RemoteFiles:
    url: str
    root: str  # the folder that holds them all
    names: Sequence[str]  # under the root; none for a lake table that is read in place
    format: str

    def download(self, folder: Path) -> Files:
        paths = [folder / (unquote(name) if _is_web(self.url) else name) for name in self.names]
        with _connected(self.url) as store:
            for name, path in zip(self.names, paths, strict=True):
                if ".." in path.parts or not path.is_relative_to(folder):
                    raise InputError(f"{self.root} lists {name!r}, which is outside it.")
                path.parent.mkdir(parents=True, exist_ok=True)
                store.get_file(f"{self.root}/{name}", str(path))
        return Files([folder] if self.format in LAKES else paths, self.format, folder)


def is_url(text: object) -> bool:
    return isinstance(text, str) and text.startswith(("s3://", "http://", "https://"))


def find_remote(url: str) -> RemoteFiles:
    """The same files as `find_files` would find in a copy."""
    is_web, is_signed = _is_web(url), getattr(url, "whole", url) != url
    root, rest = re.findall(r"(\w+://.*?)(?:/([^/]*[*?[].*))?/?$", url)[0]
    with _connected(url) as store:
        if is_web and (is_signed or (format_of(url) and not rest)):  # a server need not list it
            root, name = url.rsplit("/", 1)
            names = [name]
        elif not rest and (kind := _lake_at(store, root)):
            if kind == "Hudi":
                raise lake_refusal(root, kind)
            if kind == "Iceberg" and is_web:
                raise InputError(f"{url} is an Iceberg table. Give its folder on S3 or on disk.")
            return RemoteFiles(url, root, _names(store, root) if is_web else [], kind)
        elif is_iceberg_metadata(url) and not rest:
            return RemoteFiles(url, root, [], "Iceberg")
        elif not rest and not is_web and store.isfile(root):
            root, name = root.rsplit("/", 1)
            names = [name]
        else:
            names = [name for name in _names(store, root) if _is_wanted(name, rest)]
        if not is_signed:
            _check_not_lake(store, [f"{root}/{name}" for name in names])
    return RemoteFiles(url, root, names, common_format(url, [*map(Path, names)]))


def _is_web(url: str) -> bool:
    return url.startswith("http")


def _names(store: Any, folder: str) -> list[str]:
    """Every file below a folder. A web server's index also links to its other sort orders."""
    prefix = (folder if _is_web(folder) else folder.removeprefix("s3://")) + "/"
    names = [
        path.removeprefix(prefix) for path in store.find(folder + "/") if path.startswith(prefix)
    ]
    names = [name for name in names if not (_is_web(folder) and "?" in name)]
    return sorted((name for name in names if name and not name.endswith("/")), key=Path)


def _is_wanted(name: str, pattern: str) -> bool:
    parts = unquote(name).split("/")
    is_hidden = is_litter(parts, pattern) or any(part.startswith(".") for part in parts)
    return not is_hidden and fits(parts, (pattern or "**").split("/"))


def _lake_at(store: Any, folder: str) -> str | None:
    for kind, marker in LAKES.items():
        inner, _, pattern = marker.partition("/")
        try:
            found = store.ls(f"{folder}/{inner}/", detail=False)
        except Exception as error:
            if _status(error) // 100 != 4:
                raise
            continue  # it is absent, or above the folders that the user may list
        if any(map(is_iceberg_metadata, found)) if pattern else found:
            return kind
    return None


def _check_not_lake(store: Any, urls: Sequence[str]) -> None:
    files = [url.split("/") for url in urls if url.lower().endswith(".parquet")]
    folders = {"/".join(parts[:end]) for parts in files for end in range(3, len(parts))}
    for folder in sorted(folders):
        if kind := _lake_at(store, folder):
            raise lake_refusal(folder, kind)


@contextmanager
def _connected(url: str) -> Iterator[Any]:
    require("remote", "A URL", "fsspec", "aiohttp", "s3fs")
    import fsspec

    try:
        if not _is_web(url):
            yield fsspec.filesystem("s3", use_listings_cache=False)
            return
        from aiohttp import ClientTimeout
        from yarl import URL

        timeout = ClientTimeout(sock_connect=_PATIENCE, sock_read=_PATIENCE)
        session = {"trust_env": True, "timeout": timeout}  # for proxies and .netrc
        store = fsspec.filesystem("http", client_kwargs=session, skip_instance_cache=True)
        if (whole := getattr(url, "whole", url)) != url:
            # fsspec logs the URLs that it is given, and a signature must go byte for byte.
            store.encode_url = lambda _: URL(whole.replace(" ", "%20"), encoded=True)
        yield store
    except AmeError:
        raise
    except Exception as error:  # aiohttp's and botocore's have no common root
        raise InputError(f"Could not read {url}: {_reason(url, error)}") from None


def _reason(url: str, error: Exception) -> str:
    """A web client's own message may quote a signed URL, ours or one that we were sent on to."""
    if not _is_web(url):
        return f"{error}. Check the path, and the AWS credentials and endpoint."
    cause = getattr(error, "strerror", None) or type(error).__name__
    reason = f"HTTP {status}" if (status := _status(error)) else cause
    return f"{reason}. Check the URL. A query or login in it is never stored, so give it anew."


def _status(error: Exception) -> int:
    """The HTTP status behind an error, or 0."""
    known: dict[type, int] = {FileNotFoundError: 404, PermissionError: 403}
    return known.get(type(error)) or getattr(error, "status", 0)
