import pytest

from boxes import Box, overlap

# The marker is on one parameter, so only that case of a test needs a GPU.
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.needs_cuda)]
)


@on_each_device
def test_area(device):
    assert Box(1, 1, 3, 4).to(device).area() == 6


@on_each_device
def test_overlap(device):
    assert overlap(Box(0, 0, 3, 1).to(device), Box(1, 0, 4, 1).to(device)) == 0.5


def test_an_inverted_box_is_empty():
    assert Box(3, 3, 1, 1).area() == 0


def test_distant_boxes_share_nothing():
    assert overlap(Box(0, 0, 1, 1), Box(2, 2, 3, 3)) == 0


@pytest.mark.needs_cuda
def test_cuda_boxes_do_not_mix_with_others():
    with pytest.raises(ValueError, match="one box is on cuda"):
        overlap(Box(0, 0, 1, 1).to("cuda"), Box(0, 0, 1, 1))
