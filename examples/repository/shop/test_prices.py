import unittest

from prices import total_cents


class Prices(unittest.TestCase):
    def test_a_few_units_cost_the_full_price(self) -> None:
        self.assertEqual(total_cents(450, 2), 900)

    def test_ten_units_get_the_discount(self) -> None:
        self.assertEqual(total_cents(450, 10), 4050)
