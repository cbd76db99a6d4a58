"""Ports and files are reached through any worker, and so through a door."""

from urllib.parse import urlsplit

from harness.cluster import Cluster
from harness.ingress import WEB, listening, open_socket, start_site, visit
from harness.ports import ECHO, echoes, tunnel
from harness.reach import check_files_and_ports
from harness.upgrade import ERROR


def test_one_worker_serves_what_another_opens_and_closes(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.add_executor()
        first, second = (cluster.add_worker(listening()) for _ in range(2))
        run = first.api.start_run()
        check_files_and_ports(run)
        url = start_site(run)
        there = url.replace(f":{urlsplit(url).port}",
                            ":" + second.settings["ingress"]["listen"].split(":")[1])
        assert (visit(url).status, visit(there).status) == (200, 200)
        with open_socket(there) as held:
            first.api.request("DELETE", f"{run.path}/ports/{WEB}").ok()
            assert held.recv(1) == b""
        assert visit(there).status == 404
        with tunnel(second.take(run), ECHO) as frames:
            assert echoes(frames)
            run.post("finish").ok()
            assert list(frames)[-1][0] == ERROR
