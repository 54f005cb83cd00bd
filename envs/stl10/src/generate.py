"""Writes a small `stl10_binary.tar.gz`, with the layout of the real one, beside the manifest."""

import io
import random
import tarfile
from collections.abc import Iterator
from pathlib import Path

from stl10 import IMAGE_BYTES

IMAGES = {"train": 5, "test": 8, "unlabeled": 20}


def files() -> Iterator[tuple[str, bytes]]:
    noise = random.Random(10)
    for split, count in IMAGES.items():
        yield f"{split}_X.bin", noise.randbytes(count * IMAGE_BYTES)
        if split != "unlabeled":
            yield f"{split}_y.bin", bytes(noise.randint(1, 10) for _ in range(count))


def main() -> None:
    with tarfile.open(Path(__file__).parent.parent / "stl10_binary.tar.gz", "w:gz") as archive:
        for name, content in files():
            entry = tarfile.TarInfo(f"stl10_binary/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    main()
