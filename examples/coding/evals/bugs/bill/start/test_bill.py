from unittest import TestCase

from bill import split


class Splitting(TestCase):
    def test_no_cent_is_lost(self):
        self.assertEqual(sum(split(100, 3)), 100)
