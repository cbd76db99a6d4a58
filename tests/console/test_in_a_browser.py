"""The console in headless Chromium, against a real server."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.console import EGRESS, MARKUP, Console, relay
from harness.server import Server
from harness.tenants import FAKE, client, edit_database, free_port
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]
pytestmark = pytest.mark.long

PORT = free_port()
URL = f"http://127.0.0.1:{PORT}/console"


@pytest.fixture(scope="module")
def server(network):
    with contextlib.closing(Server(prefix=network.prefix)) as made:
        made.configure({"auth_mode": "token", "egress": EGRESS,
                        "listen": [made.url, f"127.0.0.1:{PORT}"],
                        "tenants": {"max_sandboxes": 30},
                        "sandbox": {"limits": {"memory_bytes": "256MiB",
                                               "workspace_bytes": "64MiB"}}})
        yield made.start()


@pytest.fixture(scope="module")
def browser(network, tmp_path_factory):
    with contextlib.closing(Console(network, tmp_path_factory.mktemp("profile"),
                                    "about:blank")) as opened:
        yield opened


def sign_in(page, token):
    page.resize(1280, 800)
    page.evaluate("sessionStorage.clear()")
    page.call("Page.navigate", url=URL)
    page.enter("#token", token)


def test_a_spinning_run_among_twenty_is_found_and_cancelled_by_keyboard(server, browser):
    agent = client(server, "busy")
    runs = [agent.start_run() for _ in range(20)]
    for run in runs:
        run.command("true")
    runaway = runs.pop(7)
    stream = runaway.start("while :; do :; done")
    sign_in(browser, client(server, "ops", "operator", options=("--name", "on call")).token)
    browser.go("runs")
    browser.shows("Runs", "#title")  # The overview lists the busiest runs too.
    first = f"tbody tr:first-child[data-key='{runaway.id}']"
    browser.shows("while :; do :; done", first)
    assert browser.count("tbody tr") == 20
    browser.focus(f"{first} .danger")
    browser.press("Enter")
    browser.shows(runaway.id[-8:], "dialog[open]")
    browser.press("Tab")
    browser.press("Enter")
    assert stream.result()["killed_by"] == "CANCELLED"
    assert {run.show()["state"] for run in runs} == {"active"}
    browser.go(f"runs/{runaway.id[-8:]}")
    browser.shows("cancelled by on call")
    for run in runs:
        run.post("finish").ok()


def test_a_request_is_approved_on_a_phone_and_its_run_goes_on(server, browser):
    sign_in(browser, client(server, "acme", "approve").token)
    browser.resize(360, 700)
    browser.shows("No approval is waiting")
    run = client(server, "acme").start_run(approval_hold_seconds=600)
    with ThreadPoolExecutor() as pool, run:
        held = pool.submit(run.command, "echo", MARKUP, "x" * 200, network=True)
        browser.shows(f"echo '{MARKUP}'", ".approval pre")
        browser.shows("api.example.com:443", ".approval dl")
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360
        browser.tap(".approval .primary")
        browser.shows("api.example.com:443", "dialog[open]")
        assert not held.done()
        browser.tap("#yes")
        assert held.result()["stdout"].startswith(MARKUP)
    browser.shows("No approval is waiting")


def test_markup_stays_text_and_a_tenant_sees_only_its_own(server, browser):
    agent, foreign = client(server, "marked"), client(server, "foreign").start_run()
    with agent.start_run(labels={"note": MARKUP + "\u202e"}) as run:
        run.command("touch", MARKUP)
        run.tool("artifact.export", path=MARKUP).ok()
        sign_in(browser, agent.token)
        for place, selector, text in (
                ("overview", "code.line", f"touch '{MARKUP}'"),
                ("runs", ".label", f"note={MARKUP}\\u{{202e}}"),
                (f"runs/{run.id}", ".timeline", f"created {MARKUP}"),
                ("storage", "code.line", MARKUP)):
            browser.go(place)
            browser.shows(text, selector)
            assert browser.count("main img, main code b") == 0
            assert foreign.id[-8:] not in browser.evaluate("document.body.textContent")
    assert browser.evaluate("window.ran") is None
    assert browser.evaluate(
        "try { document.body.innerHTML = '<b>' } catch (error) { error.name }") == "TypeError"
    browser.go(f"runs/{foreign.id}")
    browser.shows("there is no such run", "#problem")


def test_another_origin_cannot_drive_it_even_with_a_token(server, browser):
    agent = client(server, "driven")
    run = agent.start_run()
    attempt = (f"fetch('http://127.0.0.1:{PORT}{run.path}/cancel', {{method: 'POST', headers: "
               f"{{Authorization: 'Bearer {agent.token}'}}}}).then(r => r.status, e => e.name)")
    for host, answer, state in (("localhost", "TypeError", "active"),
                                ("127.0.0.1", 200, "cancelled")):
        browser.call("Page.navigate", url=f"http://{host}:{PORT}/healthz")
        browser.wait(f"location.href == 'http://{host}:{PORT}/healthz'")
        assert browser.evaluate(attempt) == answer and run.show()["state"] == state


def test_a_wrong_token_asks_again(server, browser):
    sign_in(browser, "gbx_wrong")
    browser.shows("the token is unknown", "#problem")
    browser.focus("#token")


def test_ten_thousand_runs_cost_one_page_through_a_unix_socket(network, start_server, browser):
    server = start_server(FAKE)
    server.api.start_run(labels={"job": "rare"})
    server.stop()
    edit_database(server, """
        CREATE TEMP TABLE copies AS WITH RECURSIVE numbers (n) AS
        (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
        SELECT runs.* FROM runs, numbers;
        UPDATE copies SET labels = '{}',
            run_id = 'ffffffff-0000-7000-8000-' || (100000000000 + rowid);
        INSERT INTO runs SELECT * FROM copies;""")
    server.start()
    with relay(server, prefix=network.prefix) as (url, _):
        browser.call("Page.navigate", url=url)
        browser.shows("Start latency")
        assert "token" not in browser.evaluate("location.href")
        browser.go("runs")
        browser.shows("00010000", "tbody")
        assert browser.count("tbody tr") == 50
        browser.tap(".pager a")
        browser.shows("00009950", "tbody")
        browser.enter("[name=label]", "job=rare")
        browser.shows("job=rare", "tbody")
        assert browser.count("tbody tr") == 1
        server.stop()
        browser.shows("keeps trying", "#problem")
        server.start()
        wait_for(lambda: not browser.count("#problem p"), "the console to recover", 120)
