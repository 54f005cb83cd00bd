import os
import unittest

import oar
from hypothesis import given, settings
from hypothesis import strategies as st

LARGE = [list(range(500))] * 500
MATRICES = st.lists(st.lists(st.integers(), min_size=2, max_size=2))


class Oar(unittest.TestCase):
    def test_concat(self):
        self.assertEqual(oar.concat([[1]], [[2]]), [[1], [2]])
        self.assertRaises(ValueError, oar.concat, [[1]], [[2, 3]])

    def test_large_concat(self):
        self.assertEqual(len(oar.concat(LARGE, LARGE)), 1000)

    def test_large_save_load(self):
        self.assertEqual(oar.loads(oar.dumps(LARGE)), LARGE)

    def test_legacy_format(self):
        """Broken, and listed in ci/disabled.txt."""
        self.assertEqual(oar.loads("[[1]]"), [[1]])

    @settings(max_examples=200, deadline=None, database=None)
    @given(MATRICES)
    def test_long_haul(self, matrix):
        self.assertEqual(oar.loads(oar.dumps(matrix)), matrix)

    def test_warm_up(self):
        """Flaky on purpose: it fails its first attempt."""
        self.assertNotEqual(os.environ.get("ENVGRID_ATTEMPT"), "1")


if __name__ == "__main__":
    unittest.main()
