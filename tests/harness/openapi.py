"""Holds real replies against the server's own OpenAPI document."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from jsonschema import Draft202012Validator

from .api import Api

TOOLS = Path("/var/cache/glovebox-test/api-tools")


def need_tools():
    if not (TOOLS / "installed").exists():
        pytest.skip("Schemathesis and the client generator are missing: "
                    "run scripts/install-api-tools")


def closed(schema):
    """The document lets replies grow. A test wants to hear of a field that it does not list."""
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False, **copy} if schema.get("properties") else copy


class DocumentedApi(Api):
    """A client that checks each reply, and each request that succeeded."""

    def __init__(self, url, token=None):
        super().__init__(url, token)
        self.document = Api(url, token).request("GET", "/openapi.json").ok()
        self.operations = {(method.upper(), path): operation
                           for path, methods in self.document["paths"].items()
                           for method, operation in methods.items()}

    def request(self, method, path, body=None, headers=None):
        reply = super().request(method, path, body, headers)
        response = self.document["components"]["responses"]["Error"]
        if reply.status < 300:
            key = self.find(method, urlsplit(path).path)
            response = self.operations[key]["responses"][str(reply.status)]
            if isinstance(body, dict) and body:
                self.validate(self.operations[key]["requestBody"], json.loads(json.dumps(body)))
        if "*/*" in response["content"]:
            return reply
        assert reply.headers["Content-Type"] in response["content"]
        if reply.headers["Content-Type"] == "application/json":
            self.validate(response, reply.json)
        return reply

    def find(self, method, path):
        def matches(template):
            pattern = re.sub(r"{\w+}", "[^/]+", template.replace("{path}", ".+"))
            return re.fullmatch(pattern, path)
        (key,) = [key for key in self.operations if key[0] == method and matches(key[1])]
        return key

    @staticmethod
    def validate(described, value):
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(closed(schema)).validate(value)
