"""Checksummed downloads into the user's cache folder."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


@dataclass(frozen=True)
class Remote:
    mirrors: tuple[str, ...]
    md5: tuple[str, ...]  # of each of FILES


REMOTES = {
    "mnist": Remote(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Remote(
        ("https://storage.googleapis.com/tensorflow/tf-keras-datasets/",),
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
}


def fetch(name: str) -> Path:
    """Return the data set's folder, under $DEEPBELIEF_DATA or the system's cache. Only what is missing is fetched."""
    remote, folder = REMOTES[name], Path(os.environ.get("DEEPBELIEF_DATA") or pooch.os_cache("deepbelief")) / name
    failure: Exception | None = None
    for mirror in remote.mirrors:
        try:
            for file, md5 in zip(FILES, remote.md5, strict=True):
                pooch.retrieve(mirror + file, f"md5:{md5}", file, folder)
            return folder
        except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum
            failure = error
    raise OSError(f"Could not download {name}; give a folder of its IDX files in its place. The cause: {failure}")
