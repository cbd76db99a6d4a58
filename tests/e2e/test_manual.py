"""The Markdown files, held against the tree and the programs."""

import re
import subprocess

import pytest

from harness.build import BUILD, ROOT
from harness.host import glovebox, verbs
from harness.readme import BLOCK
from harness.tenants import FAKE

PAGES = {path: path.read_text() for path in sorted(
    {*ROOT.glob("*.md"), *(path for top in ("docs", "examples", "sdk", "deploy")
                           for path in (ROOT / top).rglob("*.md"))})}
MANUAL = "".join(text for path, text in PAGES.items() if path.parent == ROOT / "docs")
SPAN = re.compile(r"`([^`]+)`")


def prose(text):
    return BLOCK.sub("", text)


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)]*)\)", SPAN.sub("", prose(PAGES[page]))):
        if not re.match(r"[a-z]+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(PAGES.get(page, "")), re.M)}


def linked_from(name):
    return {path for path, _ in links(ROOT / name)}


def examples(language):
    found = [pytest.param(body, id=f"{page.name}:{number}")
             for page, text in PAGES.items()
             for number, (kind, body) in enumerate(BLOCK.findall(text), 1) if kind == language]
    assert found
    return found


def test_every_link_resolves():
    assert [(page.name, path, anchor) for page in PAGES for path, anchor in links(page)
            if not path.exists() or anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_every_page():
    assert set((ROOT / "docs").rglob("*.md")) - linked_from("README.md") == set()


def test_every_gate_is_listed():
    gates = {path for path in (ROOT / "tests/gates").iterdir() if path.is_file()}
    assert len(gates) >= 13 and gates - linked_from("docs/gates.md") == set()


@pytest.mark.once  # A sanitized build makes no files to install.
def test_the_page_of_keys_is_current():
    page = PAGES[ROOT / "docs/configuration-keys.md"]
    assert page == subprocess.check_output([BUILD / "glovebox-manual", "--keys"], text=True), (
        "run: build/glovebox-manual --keys >docs/configuration-keys.md")
    keys = re.findall(r"^#(\S+):", (BUILD / "share/glovebox/glovebox.yaml").read_text(), re.M)
    assert "sandbox.pool" in keys
    assert sorted(re.findall(r"^\| `(\S+)` \|", page, re.M)) == sorted(keys)


def test_every_verb_is_named_with_its_options():
    for verb, options in verbs().items():
        pages = [text for text in PAGES.values() if re.search(rf"(glovebox |`){verb}\b", text)]
        assert pages, verb
        assert options - set(re.findall(r"--[a-z0-9-]+", "".join(pages))) <= {"--help"}, verb


def test_every_route_is_named(start_server):
    document = start_server(FAKE).api.request("GET", "/openapi.json").ok()
    assert document["openapi"] == "3.1.0"
    for path in document["paths"]:
        assert path.removeprefix("/v1/runs/{run}/tools/") in MANUAL


@pytest.mark.parametrize("example", examples("yaml"))
def test_a_yaml_example_is_a_valid_configuration(tmp_path, example):
    (tmp_path / "glovebox.yaml").write_text(example)
    result = glovebox("config", "check", "--print", tmp_path / "glovebox.yaml")
    assert "sandbox.pool: " in result.stdout
    # The files that an example names are the reader's.
    assert re.fullmatch(r"(.*cannot read .*: No such file or directory\n)?", result.stderr)
