import json
import os
from pathlib import Path

import pytest
import tensile

import filament

ROOT = Path(__file__).parent.parent


@pytest.fixture
def dataset():
    """Made on first use, in the folder that `cache.keep` names."""
    path = ROOT / "Datasets" / "line.json"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps([[1, 2, 3], [3, 6, 9]]))
        draft.replace(path)
    return json.loads(path.read_text())


def test_fit_finds_the_slope(dataset):
    assert filament.fit(*dataset) == 3


@pytest.mark.parametrize("release", ["1.0", "1.1"])
def test_old_checkpoints_still_load(release):
    assert filament.load(ROOT / "legacy" / "checkpoints" / release / "model.json") == 3


def test_ringsum_was_built_for_this_cell():
    ringsum = pytest.importorskip("ringsum")
    assert ringsum.BUILD["tensile"] == tensile.__version__
    assert ringsum.BUILD["arch_flags"] == "-mfma"
