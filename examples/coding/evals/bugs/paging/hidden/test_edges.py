from unittest import TestCase

from paging import page_count


class Edges(TestCase):
    def test_full_pages_need_no_extra_one(self):
        self.assertEqual(page_count(30, 10), 3)

    def test_no_results_have_one_page(self):
        self.assertEqual(page_count(0, 10), 1)
