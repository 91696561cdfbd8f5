"""Locates pretrained weights in a user's directory, in the Hugging Face cache or on the hub."""

from dataclasses import dataclass
from pathlib import Path

from movseg.errors import SetupError
from movseg.storage.hashing import compute_file_sha256

WEIGHTS_FILE_NAME = "model.safetensors"


@dataclass(frozen=True)
class HubModel:
    """A pretrained weights file, pinned to a commit of its repository and verified by its SHA-256."""

    repository: str
    revision: str
    sha256: str
    subdirectory: str = ""
    """Location of the file within the `--backbone` directory."""

    def resolve_path(self, directory: Path | None) -> Path:
        """Return the verified file in `directory`, or if that is None, from the cache or a download.

        Raises:
            SetupError: If the file is missing, cannot be downloaded or has the wrong checksum.
        """
        if directory is None:
            return self.find_cached_file() or self._download_file()
        path = directory / self.subdirectory / WEIGHTS_FILE_NAME
        if not self._has_valid_checksum(path):
            remedy = _format_remedy(self.repository, self.revision, self.subdirectory)
            raise SetupError(
                f"missing, or its SHA-256 differs from that of {self.repository}; {remedy}", path=path
            )
        return path

    def find_cached_file(self) -> Path | None:
        """Return the file in the Hugging Face cache, or None if it is missing or has the wrong checksum."""
        path = _find_in_cache(self.repository, self.revision)
        return path if path and self._has_valid_checksum(path) else None

    def _download_file(self) -> Path:
        for force_download in (False, True):
            path = download_weights(
                self.repository, self.revision, force_download=force_download, subdirectory=self.subdirectory
            )
            if self._has_valid_checksum(path):
                return path
        remedy = _format_remedy(self.repository, self.revision, self.subdirectory)
        raise SetupError(f"the download of {self.repository} failed its SHA-256 check; {remedy}")

    def _has_valid_checksum(self, path: Path) -> bool:
        return path.is_file() and compute_file_sha256(path) == self.sha256


def download_weights(
    repository: str, revision: str | None = None, *, force_download: bool = False, subdirectory: str = ""
) -> Path:
    """Return the weights file of a hub repository. A cached file is returned without network access.

    Args:
        repository: Repository ID, such as "microsoft/resnet-50".
        revision: Commit hash, or None for the default branch.
        force_download: Whether to replace a cached file.
        subdirectory: Location of the file within the `--backbone` directory, for the error message.

    Raises:
        SetupError: If the download fails.
    """
    from huggingface_hub import hf_hub_download

    try:
        if not force_download and (path := _find_in_cache(repository, revision)):
            return path
        return Path(
            hf_hub_download(repository, WEIGHTS_FILE_NAME, revision=revision, force_download=force_download)
        )
    except Exception as error:  # The client raises its own types, its HTTP library's and OSError.
        remedy = _format_remedy(repository, revision, subdirectory)
        raise SetupError(f"cannot download {repository} ({type(error).__name__}); {remedy}") from error


def _find_in_cache(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, WEIGHTS_FILE_NAME, revision=revision)
    return Path(path) if isinstance(path, str) else None


def _format_remedy(repository: str, revision: str | None, subdirectory: str) -> str:
    url = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{WEIGHTS_FILE_NAME}"
    return (
        f"connect to huggingface.co once, or download {url} on another machine, save it as "
        f"{Path('DIRECTORY', subdirectory, WEIGHTS_FILE_NAME)} and pass --backbone DIRECTORY"
    )


BACKBONE = HubModel(
    repository="facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
SAM = HubModel(
    repository="facebook/sam2.1-hiera-tiny",
    revision="de431c4043854a71d8101e17995dfe596bf101a5",
    sha256="48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    subdirectory="sam2.1-hiera-tiny",
)
