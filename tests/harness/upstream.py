"""Debian's tinyproxy as the only way out of a sealed network, for every user but root.

No process of Glovebox that connects anywhere is root, while the proxy and the test's hosts are.
"""

import re

from .debian import daemon, unpacked

PROXY = ("10.0.0.8", 3128)
PASSWORD = "opal4jade"
REFUSED_PORT = 7999
PORTS = (22, 80, 443, *range(7000, 7010), *range(8100, 8110), 8443)


class Upstream:
    def __init__(self, network):
        self.log, config = network.directory / "tinyproxy.log", network.directory / "tinyproxy.conf"
        self.credential = network.directory / "proxy.credential"
        self.credential.write_text(f"\ufeffglovebox:{PASSWORD}\r\n")
        config.write_text(
            f"Listen {PROXY[0]}\nPort {PROXY[1]}\nMaxClients 1024\nLogLevel Connect\n"
            f'LogFile "{self.log}"\nBasicAuth glovebox {PASSWORD}\n'
            + "".join(f"ConnectPort {port}\n" for port in PORTS))
        network.shell(f"ip address add {PROXY[0]} dev lo\n" + "".join(f"""
            ip {family} rule add pref 10 uidrange 1-4294967294 ipproto tcp to {public} prohibit
            ip {family} rule add pref 20 lookup local
            ip {family} rule del pref 0
        """ for family, public in (("-4", "203.0.113.0/24"), ("-6", "2001:db8::/32"))))

        def listens():
            with network.new_socket(PROXY[0]) as probe:
                return probe.connect_ex(PROXY) == 0
        network.stack.enter_context(daemon(
            [*network.prefix, unpacked("bin/tinyproxy"), "-d", "-c", config],
            network.directory / "tinyproxy.out", listens))

    @property
    def settings(self):
        return {"url": "http://%s:%d" % PROXY, "credential_file": str(self.credential)}

    def requests(self):
        """The request lines that it has been sent, without their version."""
        return re.findall(r"Request \(file descriptor \d+\): (.*) HTTP/", self.log.read_text())
