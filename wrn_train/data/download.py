"""Downloads into the per-user cache."""

import hashlib
import http.client
import logging
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from wrn_train import files
from wrn_train.errors import DataMissing

log = logging.getLogger(__name__)
MAX_BYTES = 2 << 30


@dataclass(frozen=True)
class Remote:
    """A file that can be downloaded."""

    site: str
    name: str
    md5: str

    @property
    def path(self) -> Path:
        return files.cache_dir() / self.name

    @property
    def url(self) -> str:
        return f"{os.environ.get('WRN_TRAIN_MIRROR', self.site).rstrip('/')}/{self.name}"

    def fetch(self) -> Path:
        return files.cached(self.name, self._download)

    def _download(self, file: BinaryIO) -> None:
        log.info(f"Downloading {self.url}")
        checksum = hashlib.md5(usedforsecurity=False)
        try:
            with urllib.request.urlopen(self.url, timeout=30) as response:
                size = int(response.headers.get("Content-Length", 0))
                with tqdm(total=size, unit="B", unit_scale=True, desc=self.name, disable=None) as bar:
                    while (chunk := response.read(1 << 20)) and file.tell() < MAX_BYTES:
                        file.write(chunk)
                        checksum.update(chunk)
                        bar.update(len(chunk))
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            raise self._failure(getattr(error, "reason", error)) from None
        if file.tell() < size:
            raise self._failure(f"the connection ended after {file.tell():,} of {size:,} bytes")
        if checksum.hexdigest() != self.md5:
            raise self._failure("its checksum is wrong")

    def _failure(self, reason: object) -> DataMissing:
        return DataMissing(
            f"Could not download {self.url} ({reason}).\n"
            f"Try again, or get {self.name} another way and put it in {self.path.parent}, "
            "or point data.root at a copy."
        )
