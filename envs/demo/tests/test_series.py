import pytest

from series import bounds, newest_of_each

RELEASES = ["1.10.0", "1.9.0", "1.9.2", "2.0.0rc1", "1.10.1", "0.4"]


def test_series_are_ordered_by_number():
    assert list(newest_of_each(RELEASES).items()) == [
        ("0.4", "0.4"),
        ("1.9", "1.9.2"),
        ("1.10", "1.10.1"),
    ]


def test_a_name_that_is_no_version_is_left_out():
    assert newest_of_each(["nightly", "1.0"]) == {"1.0": "1.0"}


@pytest.mark.parametrize(
    ("specifier", "expected"),
    [
        (">=1", ["1.9.0", "1.10.1"]),
        ("~=1.9.0", ["1.9.0", "1.9.2"]),
        ("<1", ["0.4"]),
        (">=2", []),
    ],
)
def test_bounds(specifier, expected):
    assert bounds(RELEASES, specifier) == expected
