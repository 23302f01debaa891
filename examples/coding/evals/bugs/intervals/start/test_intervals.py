from unittest import TestCase

from intervals import merge


class Merging(TestCase):
    def test_one_inside_another(self):
        self.assertEqual(merge([(9, 17), (10, 11)]), [(9, 17)])
