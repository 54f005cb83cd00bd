import os
from collections import Counter
from pathlib import Path

import pytest

from generate import IMAGES
from stl10 import IMAGE_BYTES, USAGES, samples

FOLDER = Path(os.environ["STL10_DIR"])
USAGE = os.environ["STL10_USAGE"]
SPLITS = USAGES[USAGE]


def test_the_folder_holds_this_usage_and_no_other():
    assert {path.name.split("_")[0] for path in FOLDER.iterdir()} == set(SPLITS)


def test_every_image_is_read_whole():
    sizes = Counter(len(sample.image) for sample in samples(FOLDER, USAGE))
    assert sizes == {IMAGE_BYTES: sum(IMAGES[split] for split in SPLITS)}


def test_labeled_images_are_in_one_of_ten_classes():
    labels = [sample.label for sample in samples(FOLDER, USAGE) if sample.label is not None]
    assert len(labels) == sum(IMAGES[split] for split in SPLITS if split != "unlabeled")
    assert set(labels) <= set(range(1, 11))


def test_shards_share_out_the_samples():
    parts = Counter(hash(it) for shard in range(3) for it in samples(FOLDER, USAGE, shard, 3))
    assert parts == Counter(map(hash, samples(FOLDER, USAGE)))


@pytest.mark.parametrize(("shard", "shards"), [(-1, 2), (2, 2), (0, 0)])
def test_a_shard_must_exist(shard, shards):
    with pytest.raises(ValueError, match="no shard"):
        samples(FOLDER, USAGE, shard, shards)
