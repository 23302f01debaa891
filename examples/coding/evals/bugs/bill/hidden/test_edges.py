from unittest import TestCase

from bill import split


class Edges(TestCase):
    def test_the_remainder_is_spread(self):
        self.assertEqual(split(11, 4), [3, 3, 3, 2])

    def test_a_refund(self):
        self.assertEqual(split(-100, 3), [-33, -33, -34])
