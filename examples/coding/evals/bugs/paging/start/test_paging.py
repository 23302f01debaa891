from unittest import TestCase

from paging import page_count


class Paging(TestCase):
    def test_a_partial_page_counts(self):
        self.assertEqual(page_count(25, 10), 3)
