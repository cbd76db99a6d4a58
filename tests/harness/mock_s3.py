"""An S3 on loopback that misbehaves on demand, which the real one cannot. It checks signatures."""

import base64
import hashlib
import hmac
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit
from xml.sax.saxutils import escape

from .s3 import ACCESS_KEY_ID, BUCKET, SECRET_ACCESS_KEY

AWKWARD = "a+b/c=&d ~"  # starts every id and token that it gives out
COMPLETED = b"<CompleteMultipartUploadResult></CompleteMultipartUploadResult>"


def error(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode()


def element(name, text):
    return f"<{name}>{escape(text)}</{name}>"


class Request(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        mock = self.server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.url = urlsplit(self.path)
        self.query = dict(parse_qsl(self.url.query, keep_blank_values=True))
        self.completes = self.command == "POST" and "uploadId" in self.query
        self.arrived = time.monotonic()
        mock.requests.append(self)
        status, body, *headers = self.refusal() or mock.fault(self) or self.answer()
        if status is None:
            return
        self.send_response(status)
        sized = {"Content-Length": len(body)} if isinstance(body, bytes) else {}
        for name, value in [*sized.items(), *headers]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.writelines([body] if sized else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def refusal(self):
        key_id, scope, names, signature = re.fullmatch(
            r"AWS4-HMAC-SHA256 Credential=(.*?)/(.*), ?SignedHeaders=(.*), ?Signature=(.*)",
            self.headers["Authorization"]).groups()
        expected_id, secret, token = self.server.keys
        names = names.split(";")
        canonical = "\n".join([
            self.command, self.url.path,
            "&".join(f"{name}={quote(self.query[name], safe='')}" for name in sorted(self.query)),
            *(f"{name}:{self.headers[name]}" for name in sorted(names)), "", ";".join(names),
            hashlib.sha256(self.body).hexdigest()])
        digest = f"AWS4{secret}".encode()
        for text in *scope.split("/"), "\n".join([
                "AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope,
                hashlib.sha256(canonical.encode()).hexdigest()]):
            digest = hmac.digest(digest, text.encode(), "sha256")
        if key_id != expected_id:
            return error(403, "InvalidAccessKeyId")
        if digest.hex() != signature or any(
                name.startswith("x-amz-") and name not in names
                for name in map(str.lower, self.headers)):
            return error(403, "SignatureDoesNotMatch")
        if self.headers["x-amz-security-token"] != token:
            return error(400, "ExpiredToken")

    def answer(self):
        """What a well-behaved S3 would do."""
        mock, path = self.server, self.url.path
        if self.headers["Host"].startswith(f"{BUCKET}."):
            path = f"/{BUCKET}{path}"
        key = path.removeprefix(f"/{BUCKET}/")
        if not key:
            return 200, self.listing().encode()
        if "uploads" in self.query:
            mock.uploads[AWKWARD + key] = {}
            return 200, element("UploadId", AWKWARD + key).encode()
        upload = self.query.get("uploadId")
        if upload and upload not in mock.uploads:
            return error(404, "NoSuchUpload")
        if self.command == "PUT":
            (mock.uploads[upload] if upload else mock.objects)[
                self.query.get("partNumber", key)] = self.body
            return 200, b"", ("ETag", '"tag"')
        if self.completes:
            mock.objects[key] = b"".join(mock.uploads.pop(upload).values())
            return 200, COMPLETED
        if self.command == "DELETE":
            (mock.uploads if upload else mock.objects).pop(upload or key, None)
            return 204, b""
        if key not in mock.objects:
            return error(404, "NoSuchKey")
        data = mock.objects[key]
        if not self.headers["Range"]:
            return 200, data
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        return 206, data[first:last + 1], ("Content-Range", f"bytes {first}-{last}/{len(data)}")

    def listing(self):
        """Two keys to a page."""
        if "list-type" not in self.query:
            return "<Nothing/>"
        after = self.query.get("continuation-token", "").removeprefix(AWKWARD)
        keys = sorted(key for key in list(self.server.objects)
                      if key > after and key.startswith(self.query.get("prefix", "")))
        return "".join(element("Key", key) for key in keys[:2]) + (
            element("NextContinuationToken", AWKWARD + keys[1]) if keys[2:] else "")

    def has_md5(self):
        return self.headers["Content-MD5"] == base64.b64encode(
            hashlib.md5(self.body).digest()).decode()


class MockS3(ThreadingHTTPServer):
    """`fault` may answer a request in the mock's place, with a status, a body and headers. A
    status of None hangs up, and a body that is a generator is sent as it comes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.keys = ACCESS_KEY_ID, SECRET_ACCESS_KEY, None
        self.objects, self.uploads, self.requests = {}, {}, []
        self.fault = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
