"""Reads a folder in the binary layout of STL-10."""

from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple, Optional

IMAGE_BYTES = 3 * 96 * 96
USAGES = {
    "train": ["train"],
    "test": ["test"],
    "unlabeled": ["unlabeled"],
    "train+unlabeled": ["train", "unlabeled"],
    "all": ["train", "test", "unlabeled"],
}


class Sample(NamedTuple):
    image: bytes
    label: Optional[int]


def samples(folder: Path, usage: str, shard: int = 0, shards: int = 1) -> Iterator[Sample]:
    """One of `shards` interleaved parts of a usage's samples."""
    if not 0 <= shard < shards:
        raise ValueError(f"there is no shard {shard} among {shards}")
    splits = (_split(folder, name) for name in USAGES[usage])
    return islice(chain.from_iterable(splits), shard, None, shards)


def _split(folder: Path, name: str) -> Iterator[Sample]:
    with (folder / f"{name}_X.bin").open("rb") as file:
        images = iter(lambda: file.read(IMAGE_BYTES), b"")
        if name == "unlabeled":
            yield from map(Sample, images, repeat(None))
        else:
            yield from map(Sample, images, (folder / f"{name}_y.bin").read_bytes())
