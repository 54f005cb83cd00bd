"""Learns how much brighter one picture is than another."""

import tensile_vision

import filament


def test_brightness():
    dark, bright = [[1, 2], [3, 4]], [[2, 4], [6, 8]]
    assert filament.fit(tensile_vision.flatten(dark), tensile_vision.flatten(bright)) == 2
