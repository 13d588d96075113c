"""Downloading the open treebanks. A file is saved only if it matches the checksum that ships with chartless."""

import csv
import hashlib
import http.client
import logging
import os
import urllib.parse
import urllib.request
from importlib import resources
from pathlib import Path

from chartless.errors import InputError
from chartless.files import cache_folder, replacing_file

logger = logging.getLogger(__name__)

_HOST = "https://raw.githubusercontent.com"
_TIMEOUT = 30
_CRAFT = "UCDenver-ccp/CRAFT/2abe82b8bb8089448b84937d5f61d8c218011322"
_ICON = "aisingapore/seacorenlp-data/2dc73fa0bac510ede0d28855d644fcc0cbae658d"
# For each folder of a treebank in the cache, its path on the host, at a fixed commit.
DOWNLOADS = {
    "craft": {"ids": f"{_CRAFT}/articles/ids", "penn": f"{_CRAFT}/structural-annotation/treebank/penn"},
    "icon": {"": f"{_ICON}/id/constituency"},
}
OPEN_TREEBANKS = (*DOWNLOADS, "masc")


def shipped_digests(name: str) -> dict[str, str]:
    """Return the SHA-256 of each file of a treebank, by local path."""
    lines = resources.files("chartless.trees").joinpath(f"{name}.sha256").read_text(encoding="ascii").splitlines()
    return {file: digest for digest, file in map(str.split, lines)}


def masc_documents(split: str) -> list[dict[str, str]]:
    """Return the `document` name, `sha256` and `upstream` path of each file in one of our splits of MASC."""
    lines = resources.files("chartless.trees").joinpath("masc.tsv").read_text(encoding="ascii").splitlines()
    return [row for row in csv.DictReader(lines, delimiter="\t") if row["split"] == split]


def fetch_split(name: str, split: str) -> Path:
    """Download the files of a split that the cache lacks or has damaged, and return the treebank's folder."""
    folder = cache_folder() / name
    host = (os.environ.get("CHARTLESS_MIRROR") or _HOST).rstrip("/")
    if name == "masc":
        for row in masc_documents(split):
            url = f"{host}/oanc/masc/{urllib.parse.quote(row['upstream'])}"
            _fetch(url, folder / "penn" / f"{row['document']}.mrg", row["sha256"])
        return folder
    digests = shipped_digests(name)

    def fetch(file: str) -> Path:
        parent, _, base = file.rpartition("/")
        return _fetch(f"{host}/{DOWNLOADS[name][parent]}/{base}", folder / file, digests[file])

    if name == "icon":
        fetch(f"{split}.txt")
    else:
        for article in fetch(f"ids/craft-ids-{split}.txt").read_text(encoding="ascii").split():
            fetch(f"penn/{article}.tree")
    return folder


def _fetch(url: str, target: Path, digest: str) -> Path:
    if target.is_file() and hashlib.sha256(target.read_bytes()).hexdigest() == digest:
        return target
    logger.info("downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
            data = response.read()
    except (OSError, http.client.HTTPException) as error:
        advice = "If you have a copy, give its folder as the root"
        raise InputError(f"could not download {url}: {error}. {advice}") from None
    if hashlib.sha256(data).hexdigest() != digest:
        raise InputError(f"{url}: the download does not match its checksum, so it was discarded; try again")
    with replacing_file(target, shared=True) as file:
        file.write(data)
    return target
