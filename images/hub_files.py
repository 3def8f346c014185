"""The files of a Hub dataset, each downloaded once into Hugging Face's own cache."""

import os
import re
import shutil
import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from datasets.utils.file_utils import xopen
from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

from uda.errors import UnreadableImage
from uda.images.parallel import ordered_map
from uda.progress import Reporter

_HUB_FILE = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/\w+/\w+|[^/]+))?/(.+)")
_IN_ARCHIVE = re.compile(r"zip://(.*?)::(.*)")
_DOWNLOADS = 8


class _NoBar(tqdm):
    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options | {"disable": True})


class HubFiles:
    """Knows a file by its `hf://` address, and once it is downloaded by its place on disk too."""

    def __init__(self) -> None:
        self._keeps = True
        self._addresses: dict[str, str] = {}  # of the folders on disk that stand for a commit
        self._archives: dict[str, zipfile.ZipFile] = {}
        self._lock = threading.Lock()

    def keep(self, files: Sequence[str], name: str, reporter: Reporter) -> list[str]:
        """Their places on disk. If they would not fit there they stay as they are, to be streamed."""
        found = [parts for parts in map(_parts, files) if parts]
        missing = {(repo, commit, file) for repo, commit, file in found if not _is_cached(repo, commit, file)}
        if not missing:
            return list(map(self._download, files))
        cache = Path(constants.HF_HUB_CACHE)
        needed, free = _size(missing), shutil.disk_usage(next(filter(Path.exists, (cache, *cache.parents)))).free
        if needed > free:
            self._keeps = False
            reporter.note(
                f"{name} takes {needed / 1e9:,.1f} GB, and {cache} has {free / 1e9:,.1f} GB free. So it is streamed, "
                "again on every pass. To keep it, set HF_HOME to a larger disk."
            )
            return list(files)
        downloads = ordered_map(self._download, files, _DOWNLOADS)
        return list(reporter.track(downloads, f"Downloading {name} ({needed / 1e6:,.1f} MB)", len(files)))

    def read(self, path: str) -> bytes:
        """The image that a row names. Someone else's rows must not make us read local files or call other hosts."""
        member, file = inside.groups() if (inside := _IN_ARCHIVE.fullmatch(path)) else (None, path)
        for folder, address in list(self._addresses.items()):
            if file.startswith(folder):
                file = address + file.removeprefix(folder).replace(os.sep, "/")
        if not _parts(file):
            raise UnreadableImage("the path points outside the dataset")
        try:
            if not self._keeps:
                with xopen(path, "rb") as stream:
                    return bytes(stream.read())
            return Path(self._download(file)).read_bytes() if member is None else self._archive(file).read(member)
        except (FileNotFoundError, KeyError, RemoteEntryNotFoundError) as error:
            if isinstance(error, FileNotFoundError) and error.__cause__ and self._keeps:
                raise  # how the library says that it could not reach the Hub
            raise UnreadableImage("no such file in the dataset") from error

    def _archive(self, address: str) -> zipfile.ZipFile:
        with self._lock:  # opening it for each image would list all the others too
            if address not in self._archives:
                self._archives[address] = zipfile.ZipFile(self._download(address))
            return self._archives[address]

    def _download(self, address: str) -> str:
        if not (parts := _parts(address)):
            return address
        repository, revision, file = parts
        place = hf_hub_download(repository, file, repo_type="dataset", revision=revision, tqdm_class=_NoBar)
        self._addresses[place[: -len(file)]] = address.removesuffix(file)
        return place


def _parts(address: str) -> tuple[str, str, str] | None:
    """A repository, a revision and a file."""
    match = _HUB_FILE.fullmatch(address)
    if not match or "::" in address or ".." in re.split(r"[/\\]", address):
        return None
    return match[1], unquote(match[2] or "main"), match[3]


def _is_cached(repository: str, revision: str, file: str) -> bool:
    return isinstance(try_to_load_from_cache(repository, file, revision=revision, repo_type="dataset"), str)


def _size(files: set[tuple[str, str, str]]) -> int:
    return sum(
        getattr(entry, "size", 0)
        for repository, revision in {file[:2] for file in files}
        for entry in HfApi().list_repo_tree(repository, recursive=True, revision=revision, repo_type="dataset")
        if (repository, revision, entry.path) in files
    )
