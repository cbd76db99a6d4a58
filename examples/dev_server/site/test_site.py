import http.client
import os
import unittest


class SiteTest(unittest.TestCase):
    def test_the_front_page_says_that_the_shop_is_open(self) -> None:
        server = http.client.HTTPConnection("127.0.0.1", int(os.environ["PORT"]))
        self.addCleanup(server.close)
        server.request("GET", "/")
        self.assertIn(b"open", server.getresponse().read())
