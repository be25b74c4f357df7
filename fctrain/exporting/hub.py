"""Uploads an export to a model repository on the Hugging Face Hub, under the same rules as its output folder.

The repository is checked before the export is made, so that a missing token or a taken name costs no merge. The upload
is one commit, so the repository never mixes two exports.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # the HTTP library that the Hub client uses

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.exporting.folder import RECORD, exported_files
from fctrain.exporting.options import MODEL_CARD
from fctrain.exporting.result import ExportResult
from fctrain.files import read_json

_GIT_ATTRIBUTES = ".gitattributes"  # The Hub puts this file into every new repository.


@dataclass(frozen=True)
class HubRepository:
    """A repository that an export may be uploaded to."""

    id: str  # OWNER/NAME
    url: str
    commit: str | None  # The upload is refused if someone else has committed since this one.
    earlier_files: tuple[str, ...]  # the files of the export that is to be replaced


def open_repository(name: str, *, public: bool, overwrite: bool) -> HubRepository:
    """Creates the repository `name` if it is new, and raises a FctrainError unless an export may be written to it."""
    if not get_token():
        raise FctrainError("--push-to-hub needs a token that may write. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi()
    with _explain_errors(f"Cannot push to {name}"):
        url = api.create_repo(name, private=not public, exist_ok=True)
        api.auth_check(url.repo_id, write=True)
        info = api.model_info(url.repo_id)
        if not info.private and not public:
            raise FctrainError(f"{url} is public. Add --public to publish the model there, or name another repository.")
        if info.private and public:
            raise FctrainError(f"{url} is private. Leave --public out, or make the repository public on the Hub.")
        present = [file.rfilename for file in info.siblings or () if file.rfilename != _GIT_ATTRIBUTES]
        exported = _read_exported_files(api, url.repo_id, info.sha) if RECORD in present else None
    # A repository that was made on the Hub's site may have a model card already, which states its licence.
    if exported is None and present not in ([], [MODEL_CARD]):
        raise FctrainError(f"{url} is neither empty nor an export. Name another repository.")
    if present and not overwrite:
        held = "an export" if exported else f"a {MODEL_CARD}"
        raise FctrainError(f"{url} holds {held} already. Name another repository, or add --overwrite.")
    return HubRepository(url.repo_id, str(url), info.sha, tuple(file for file in exported or () if file in present))


def upload(export: ExportResult, repository: HubRepository) -> None:
    """Commits the export's own files, and deletes those of the earlier export that it does not replace."""
    log.info("Uploading it to %s.", repository.url)
    additions = [CommitOperationAdd(name, export.path / name) for name in export.files]
    deletions = [CommitOperationDelete(name) for name in repository.earlier_files if name not in export.files]
    with _explain_errors(f"The export is complete in {export.path}, but its upload to {repository.id} failed"):
        HfApi().create_commit(
            repository.id,
            [*deletions, *additions],
            commit_message=f"Add the {export.to} export of {export.name}",
            parent_commit=repository.commit,
        )


def _read_exported_files(api: HfApi, repository: str, commit: str | None) -> list[str] | None:
    with TemporaryDirectory() as cache:
        path = api.hf_hub_download(repository, RECORD, revision=commit, cache_dir=cache)
        return exported_files(read_json(Path(path)))


@contextmanager
def _explain_errors(what: str) -> Iterator[None]:
    try:
        yield
    except HfHubHTTPError as error:
        status = error.response.status_code
        advice = " The token must have write access to it: see `hf auth whoami`." if status in (401, 403) else ""
        reason = (error.server_message or error.response.reason_phrase).rstrip(".")
        raise FctrainError(f"{what}: HTTP {status}, {reason}.{advice}") from error
    except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
        raise FctrainError(f"{what}: {error}") from error
