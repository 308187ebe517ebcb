"""Downloads a model's files from Hugging Face, and checks them."""

import hashlib
from pathlib import Path

from huggingface_hub import hf_hub_download

from models.errors import ZooError
from models.manifest import Source


def check_digest(file: Path, expected: str) -> None:
    with file.open("rb") as stream:
        actual = hashlib.file_digest(stream, "sha256").hexdigest()
    if actual != expected:
        raise ZooError(f"{file.resolve()} has sha256 {actual}, expected {expected}; delete it and try again")


def download(source: Source) -> Path:
    """Returns the folder that holds the source's files. The hub's client shows progress, and caches them."""
    folders = set()
    for name, expected in source.sha256.items():
        try:
            file = Path(hf_hub_download(source.repo, name, revision=source.revision))
        except Exception as error:  # The client passes on its HTTP library's errors, which share no base with its own.
            raise ZooError(f"could not download {name} of {source.repo}: {' '.join(str(error).split())}") from error
        check_digest(file, expected)
        folders.add(file.parents[name.count("/")])
    (folder,) = folders
    return folder
