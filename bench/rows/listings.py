"""Every listing, in tables of a usual size and of ten times that."""

from dataclasses import dataclass
from functools import partial

from ..api import Client
from ..database import DATABASES, Database
from ..glovebox import TENANT_SCOPES
from ..measure import Contender, Line, Row, Sample
from ..stage import Stage, expect, timed
from ..targets import at_most
from .artifacts import upload

PAGE = 50
BATCH = 3
TENANT = "lister"


@dataclass(frozen=True)
class Listing:
    name: str
    path: str
    key: str
    full: bool  # Otherwise no row matches, which is the worst case for a scan.
    as_operator: bool = False


LISTINGS = [
    Listing("runs", "/v1/runs?", "runs", True),
    Listing("runs by state", "/v1/runs?state=suspended,cancelled", "runs", False),
    Listing("runs by label", "/v1/runs?label=env=prod", "runs", True),
    Listing("runs by two labels", "/v1/runs?label=env=prod&label=job=none", "runs", False),
    Listing("all tenants' runs", "/v1/runs?state=finished", "runs", True, as_operator=True),
    Listing("calls", "/v1/audit?", "calls", True),
    Listing("a run's calls", "/v1/audit?run={run}", "calls", True),
    Listing("artifacts", "/v1/artifacts?", "artifacts", True),
    Listing("a run's artifacts", "/v1/artifacts?run={run}", "artifacts", False),
    Listing("artifacts by origin", "/v1/artifacts?origin=TOOL_OUTPUT", "artifacts", False),
    Listing("approvals", "/v1/approvals?", "approvals", True),
    Listing("pending approvals", "/v1/approvals?state=pending", "approvals", False),
    Listing("a run's egress", "/v1/runs/{run}/egress?", "decisions", True),
    Listing("egress by outcome", "/v1/runs/{run}/egress?outcome=allowed", "decisions", False),
    Listing("egress by call", "/v1/runs/{run}/egress?call=none", "decisions", False),
    Listing("egress by host", "/v1/runs/{run}/egress?host=b.example.com", "decisions", False),
    Listing("egress by tenant", "/v1/egress?tenant=nobody", "decisions", False, as_operator=True),
]


def filled(stage: Stage, kind: str, times: int) -> tuple[Client, Client, str]:
    """A tenant that has every row, an operator, and the run of all its calls and decisions."""
    count = times * max(stage.size, 2 * PAGE)
    database = Database(stage, kind)
    server = database.server
    client = server.connect(server.new_token(TENANT, TENANT_SCOPES))
    run = client.new_run()
    run.true(fresh=True)
    run.finish()
    (call,) = client.call("GET", "/v1/audit")["calls"]
    database.add_runs(client, count)
    database.copy("audit", "call_id", call["call_id"], count)
    database.copy("artifacts", "artifact_id", upload(client), count)
    database.add_approvals(TENANT, run.id, count)
    database.add_decisions(TENANT, run.id, count)
    return client, server.client, run.id


def first_page(stage: Stage, listing: Listing, kind: str, times: int) -> Sample:
    tenant, operator, run_id = stage.shared(filled, kind, times)
    client = operator if listing.as_operator else tenant
    path = listing.path.format(run=run_id)
    path += f"{'' if path.endswith('?') else '&'}limit={PAGE}"

    def once() -> float:
        seconds, page = timed(client.call, "GET", path)
        expect(len(page[listing.key]), PAGE if listing.full else 0, f"the rows of {path}")
        return seconds
    return lambda: [once() for _ in range(BATCH)]


def more_rows() -> Row:
    contenders: dict[str, Contender] = {}
    lines = []
    for kind in DATABASES:
        for listing in LISTINGS:
            large = f"{listing.name}, {kind}"
            usual = f"{large}, a tenth"
            contenders[large] = partial(first_page, listing=listing, kind=kind, times=10)
            contenders[usual] = partial(first_page, listing=listing, kind=kind, times=1)
            lines.append(Line(f"Listing {listing.name} among {{tenfold}}, on {kind}", large, usual,
                              at_most(1.5)))
    return Row("more-rows", contenders, lines, rounds=20, size=10000)


MORE_ROWS = more_rows()
