"""Group a package's releases into series, and choose the ones worth testing."""

from collections.abc import Iterable, Iterator

from more_itertools import map_reduce, unique_justseen
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

__all__ = ["bounds", "newest_of_each"]


def newest_of_each(releases: Iterable[str]) -> dict[str, str]:
    """Map each ``major.minor`` series, oldest first, to its newest final release."""
    newest = map_reduce(sorted(_final(releases)), _series, reducefunc=max)
    return {series: str(version) for series, version in newest.items()}


def bounds(releases: Iterable[str], specifier: str) -> list[str]:
    """Return the oldest and the newest final release that ``specifier`` allows.

    The list has one entry if they are the same release, and none if no release fits.
    """
    allowed = sorted(SpecifierSet(specifier).filter(_final(releases)))
    return [str(version) for version in unique_justseen(allowed[:1] + allowed[-1:])]


def _final(releases: Iterable[str]) -> Iterator[Version]:
    for text in releases:
        try:
            version = Version(text)
        except InvalidVersion:
            continue
        if not version.is_prerelease:
            yield version


def _series(version: Version) -> str:
    return f"{version.major}.{version.minor}"
