"""Resolves a model name to a local directory, and downloads from Hugging Face the files that are not cached."""

import fnmatch
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harken.errors import ModelError
from harken.files import write_lines
from harken.models import presets

_PROGRESS_BAR_MIN_BYTES = 20e6
_LISTING_TIMEOUT_SECONDS = 10  # Applies only when the cached files are enough to continue without the listing.
_MODEL_ID = re.compile(r"(?P<repository>[^@:]+)(@(?P<revision>[^:]+))?(:(?P<archive>[^/]+\.nemo))?")
_unreachable_snapshots: set[Path] = set()
"""Snapshots whose listing could not be fetched. A process waits for each timeout once."""


class HubModel(NamedTuple):
    """The parts of `owner/name[@revision][:archive.nemo]`."""

    repository: str
    revision: str | None
    archive: str | None


def parse_model_id(model: str) -> HubModel | None:
    """Return the Hugging Face repository that `model` names, or None if it is a local path."""
    if preset := presets.find(model):
        return HubModel(preset.repository, None, None)
    match = _MODEL_ID.fullmatch(model)
    if not match or model.startswith((".", "/", "~")) or Path(model).exists():
        return None
    preset = presets.find(match["repository"])
    repository = preset.repository if preset else match["repository"]
    return HubModel(repository, match["revision"], match["archive"]) if repository.count("/") == 1 else None


def fetch(model: str, needed: Sequence[str], optional: Sequence[str] = (), expected: Sequence[str] = ()) -> Path:
    """Return a directory with the `needed` files of `model`, and those of `optional` and `expected` that it has.

    Names are patterns; of `a|b`, the first that matches is used. The network is used only for a file that is not
    cached, and once for each commit to learn which optional files exist. If that cannot be learned, the cached files
    are used, with a warning for each missing one of `expected`.
    """
    hub_model = parse_model_id(model)
    if hub_model is None:
        _require_files(Path(model).expanduser(), list_files(model), needed)
        return Path(model).expanduser()
    snapshot = _find_snapshot(hub_model)
    cached_names = _list_directory(snapshot) if snapshot else []
    missing = [pattern for pattern in needed if not match_files(cached_names, pattern)]
    optional = [*optional, *expected]
    if missing or snapshot is None:
        with _translate_hub_errors(model):
            listing = _load_listing(hub_model, snapshot)
    elif not _read_listing(snapshot) and all(match_files(cached_names, pattern) for pattern in optional):
        return snapshot
    else:
        listing = _try_load_listing(hub_model, snapshot) or _warn_unverified(model, cached_names, expected)
    _require_files(model, listing, missing)
    names = {name for pattern in (*optional, *missing) for name in match_files(listing, pattern)} - set(cached_names)
    if snapshot and not names:
        return snapshot
    with _translate_hub_errors(model):
        snapshot = _download_files(hub_model, snapshot, sorted(names))
    _write_listing(snapshot, listing)
    return snapshot


def complete(model: str, optional: Sequence[str]) -> None:
    """Fetch those of the `optional` files that a Hugging Face model has, if the Hub can be reached."""
    with suppress(ModelError):
        fetch(model, ["config.json"], optional)


def list_files(model: str) -> list[str]:
    """Return the relative paths of the files of `model`. If the Hub cannot be reached, return those that are cached."""
    hub_model = parse_model_id(model)
    if hub_model is None:
        if not (directory := Path(model).expanduser()).is_dir():
            raise ModelError(
                f"{directory}: no such model; give a name from harken models, a Hugging Face id or a folder"
            )
        return _list_directory(directory)
    if snapshot := _find_snapshot(hub_model):
        return _try_load_listing(hub_model, snapshot) or _list_directory(snapshot)
    with _translate_hub_errors(model):
        return _load_listing(hub_model, None)


def match_files(names: Sequence[str], alternatives: str) -> list[str]:
    """Return the `names` that match the first of the patterns `a|b` that matches any. `*` does not match `/`."""
    for pattern in alternatives.split("|"):
        if matches := [name for name in fnmatch.filter(names, pattern) if name.count("/") == pattern.count("/")]:
            return matches
    return []


def read_remote_prefix(model: str, name: str, byte_count: int) -> bytes:
    """Return the first `byte_count` bytes of `name` on the Hub, or none if it is cached, local or unreachable."""
    hub_model = parse_model_id(model)
    if hub_model is None:
        return b""
    snapshot = _find_snapshot(hub_model)
    if snapshot and (snapshot / name).is_file():
        return b""

    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    url = hf_hub_url(hub_model.repository, name, revision=snapshot.name if snapshot else hub_model.revision)
    headers = build_hf_headers() | {"Range": f"bytes=0-{byte_count - 1}"}
    request = get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=_LISTING_TIMEOUT_SECONDS)
    with suppress(Exception), request as response:  # The download that follows reports any failure.
        return next(response.raise_for_status().iter_bytes(byte_count))
    return b""


def _list_directory(directory: Path) -> list[str]:
    """Return the files of `directory` and of its direct subdirectories."""
    paths = (*directory.glob("*"), *directory.glob("*/*"))
    return sorted(path.relative_to(directory).as_posix() for path in paths if path.is_file())


def _require_files(model: str | Path, names: Sequence[str], needed: Sequence[str]) -> None:
    if missing := [pattern.partition("|")[0] for pattern in needed if not match_files(names, pattern)]:
        raise ModelError(f"{model}: the model lacks {' and '.join(missing)}")


def _warn_unverified(model: str, cached_names: list[str], expected: Sequence[str]) -> list[str]:
    """Warn about the `expected` files that are not among `cached_names`, and return `cached_names`."""
    if missing := [pattern for pattern in expected if not match_files(cached_names, pattern)]:
        message = "%s: %s is not cached and Hugging Face cannot be reached; any settings in it are not applied"
        logging.getLogger("harken").warning(message, model, " and ".join(missing))
    return cached_names


def _find_snapshot(model: HubModel) -> Path | None:
    """Return the cache directory of the commit that the revision pointed to when the model was first downloaded.

    Later downloads use that commit. Asking for the latest would point the cache at one of which it has no weights.
    """
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        path = snapshot_download(model.repository, revision=model.revision, allow_patterns=[], local_files_only=True)
        if match_files(_list_directory(Path(path)), "config.json|*.nemo"):
            return Path(path)
    return None


def _get_listing_path(snapshot: Path) -> Path:
    """The listing is stored with the repository, so that it is copied and deleted with the cache."""
    return snapshot.parent.parent / "harken" / f"{snapshot.name}.json"


def _read_listing(snapshot: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return [str(name) for name in json.loads(_get_listing_path(snapshot).read_bytes())]
    return []


def _write_listing(snapshot: Path, listing: list[str]) -> None:
    with suppress(OSError):  # The cache may be read-only.
        write_lines(_get_listing_path(snapshot), [json.dumps(listing)])


def _load_listing(model: HubModel, snapshot: Path | None, timeout_seconds: float | None = None) -> list[str]:
    """Return the names of all files of the commit of `snapshot`, or of the model's revision if nothing is cached."""
    if snapshot and (listing := _read_listing(snapshot)):
        return listing

    from huggingface_hub import model_info  # Offline, `list_repo_files` would retry for 23 s.

    revision = snapshot.name if snapshot else model.revision
    siblings = model_info(model.repository, revision=revision, timeout=timeout_seconds).siblings or ()
    listing = [file.rfilename for file in siblings]
    if snapshot:
        _write_listing(snapshot, listing)
    return listing


def _try_load_listing(model: HubModel, snapshot: Path) -> list[str]:
    """Like `_load_listing`, but return an empty list if the Hub cannot be reached."""
    if snapshot in _unreachable_snapshots:
        return _read_listing(snapshot)
    try:
        return _load_listing(model, snapshot, _LISTING_TIMEOUT_SECONDS)
    except Exception:  # The client passes on whatever its transport raises.
        _unreachable_snapshots.add(snapshot)
        return []


def _download_files(model: HubModel, snapshot: Path | None, names: Sequence[str]) -> Path:
    """Download one file at a time, smallest first, and in this thread so that Ctrl-C stops it. Return the snapshot."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    revision = snapshot.name if snapshot else model.revision
    files = [hf_hub_download(model.repository, name, revision=revision, dry_run=True) for name in names]
    for size, name in sorted(((file.file_size or 0) * file.will_download, file.filename) for file in files):
        progress_bar: Any = partial(tqdm, disable=True)
        if size > _PROGRESS_BAR_MIN_BYTES:
            logging.getLogger("harken").warning("downloading %s (%.0f MB)", model.repository, size / 1e6)
            progress_bar = None
        path = hf_hub_download(model.repository, name, revision=revision, tqdm_class=progress_bar)
        snapshot = Path(path).parents[name.count("/")]
        revision = snapshot.name
    assert snapshot
    return snapshot


@contextmanager
def _translate_hub_errors(model: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:  # The client passes on whatever its transport raises.
        causes = (error, error.__cause__)  # A dry run wraps the HTTP error.
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            repository = re.split("[@:]", model)[0]
            raise ModelError(
                f"{model}: the model is gated; accept its terms at https://huggingface.co/{repository}, "
                "then run hf auth login or set HF_TOKEN"
            ) from error
        if any(isinstance(cause, errors.RevisionNotFoundError) for cause in causes):
            raise ModelError(f"{model}: the repository has no such branch, tag or commit") from error
        if any(isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError) for cause in causes):
            raise ModelError(
                f"{model}: no such folder, and no model that you can access on Hugging Face; "
                "for a private one, run hf auth login or set HF_TOKEN"
            ) from error
        reason = "offline mode is on" if isinstance(error, errors.OfflineModeIsEnabled) else str(error).strip()
        reason = re.split(r"\n|\. ", reason)[0]
        raise ModelError(f"{model}: the model is not cached and could not be downloaded ({reason})") from error
