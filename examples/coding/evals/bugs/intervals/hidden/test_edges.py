from unittest import TestCase

from intervals import merge


class Edges(TestCase):
    def test_neighbours_are_joined(self):
        self.assertEqual(merge([(10, 11), (9, 10)]), [(9, 11)])

    def test_a_gap_is_kept(self):
        self.assertEqual(merge([(1, 5), (2, 3), (4, 6), (8, 9)]), [(1, 6), (8, 9)])
