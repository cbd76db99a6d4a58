"""A stand-in for the API, which gives the command line replies that a real server does not."""

import contextlib
import http.server
import json
import threading

RUN = {"run_id": "r1", "limits": {"wall_clock_seconds": 300}}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, body, self.client_address))
        reply = next(reply for part, reply in self.server.replies.items() if part in self.path)
        reply = reply.pop(0) if isinstance(reply, list) else reply
        if reply is None:
            self.close_connection = True
            return
        status, content, *headers = reply if isinstance(reply, tuple) else (200, reply)
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = answer


@contextlib.contextmanager
def serving(tls=None):
    """`replies` maps part of a path to a body, to (status, body, *headers), to None, which hangs
    up, or to a list of these, which are used in turn."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.replies = {"/tools/": None, "/files/": b"data", "?": {"runs": []}, "": RUN}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
