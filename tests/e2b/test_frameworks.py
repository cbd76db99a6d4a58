"""Agent frameworks, unchanged, through their own E2B back ends."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness.apt_mirror import PACKAGE_SETTINGS, AptMirror
from harness.e2b import Front
from harness.sealed_fixture import network  # noqa: F401

PROGRAMS = Path(__file__).parent / "frameworks"
INSTALLED = Path("/var/cache/glovebox-test/frameworks")
TRIALS = 20

pytestmark = [pytest.mark.long, pytest.mark.once,
              pytest.mark.skipif(not INSTALLED.exists(), reason="run scripts/install-frameworks")]


@pytest.fixture(scope="module")
def front(network):  # noqa: F811
    settings = {**PACKAGE_SETTINGS, "policy": {"root": "allow", "package_install": "allow"}}
    with Front(network, settings) as started:
        yield started


@pytest.fixture
def use(network, front, tmp_path):  # noqa: F811
    """Runs a program of a framework's environment, and gives its output."""
    variables = {**front.environment(front.key("frameworks")), "HOME": str(tmp_path),
                 "PATH": "/usr/bin:/bin", "HARBOR_TELEMETRY": "0",
                 "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def run(framework, program, *arguments):
        done = subprocess.run([*network.prefix, "env", "-C", tmp_path,
                               INSTALLED / framework / "bin" / program, *arguments],
                              env=variables, capture_output=True, text=True, timeout=1800)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
        return done.stdout
    return run


def last_line(text):
    return json.loads(text.splitlines()[-1])


def test_openai_agents(use):
    result = last_line(use("openai-agents", "python", PROGRAMS / "with_openai_agents.py"))
    before, after, terminal = result["shown"]
    assert "total 30" in before and "total 42" in after and "terminal of user" in terminal
    assert result["answer"] == "mended"


def test_deepagents(use):
    result = last_line(use("deepagents", "python", PROGRAMS / "with_deepagents.py"))
    assert "total 30" in result["shown"][1] and "total 42" in result["shown"][3]
    assert result["answer"] == "mended"


def test_langchains_standard_tests(use):
    report = use("deepagents", "python", "-B", "-m", "pytest", "-q", "--tb=short", "-c",
                 "/dev/null", "--noconftest", "-p", "no:cacheprovider", "--asyncio-mode=auto",
                 PROGRAMS / "langchain_standard.py")
    assert int(re.search(r"(\d+) passed", report)[1]) >= 85, report


def test_smolagents(use):
    result = last_line(use("smolagents", "python", PROGRAMS / "with_smolagents.py"))
    assert "running as user" in result["shown"][0] and "IndexError" in result["shown"][1]
    assert result["answer"] == {"total": 42, "padding": "x" * 4000}


# Each task has the end of its Dockerfile, its solution, and the answer that its verifier wants.
TASKS = {
    "sort": ("RUN seq 5 -1 1 >>numbers", "sort -n numbers | xargs", "1 2 3 4 5 12 30"),
    "sum": ("RUN chmod 400 numbers", "awk '{ sum += $1 } END { print sum }' numbers", "42"),
    "variable": ("ENV PATH=/app/bin:$PATH WORD=hello\nCOPY --chmod=755 say /app/bin/", "say",
                 "hello"),
    "package": ("RUN apt-get update && apt-get install -y greeter", "greet", "good morning"),
}


def write_task(directory, mirror, steps, solution, answer):
    files = {
        "task.toml": "[environment]\ncpus = 1\nmemory_mb = 512\nbuild_timeout_sec = 1500\n",
        "instruction.md": "Write the answer to /app/answer.\n",
        "environment/Dockerfile":
            f"FROM base\nRUN {mirror.use}\nWORKDIR /app\nCOPY numbers .\n{steps}\n",
        "environment/numbers": "30\n12\n",
        "environment/say": "#!/bin/sh\necho $WORD\n",
        "solution/solve.sh": f"#!/bin/bash\n{solution} >answer\n",
        "tests/test.sh": "#!/bin/bash\napt-get update && apt-get install -y judge && "
                         f"judge /app/answer '{answer}' >/logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_harbor_with_its_oracle(use, network, tmp_path):  # noqa: F811
    mirror = AptMirror(network)
    mirror.add("greeter", {"usr/bin/greet": "#!/bin/sh\necho good morning\n"})
    mirror.add("judge",
               {"usr/bin/judge": '#!/bin/sh\n[ "$(cat "$1")" = "$2" ] && echo 1 || echo 0\n'})
    for name, task in TASKS.items():
        write_task(tmp_path / "tasks" / name, mirror, *task)
    use("harbor", "harbor", "run", "--path", "tasks", "--agent", "oracle", "--env", "e2b",
        "--n-attempts", str(TRIALS // len(TASKS)), "--n-concurrent", str(TRIALS), "--job-name",
        "job", "--yes", "--quiet")
    trials = [json.loads(path.read_text()) for path in tmp_path.glob("jobs/job/*/result.json")]
    assert [trial["exception_info"] for trial in trials] == [None] * TRIALS
    assert [trial["verifier_result"]["rewards"] for trial in trials] == [{"reward": 1}] * TRIALS
