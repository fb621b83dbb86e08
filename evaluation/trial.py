"""One way of serving a list of customers, against a real sidecar, and its figures."""

import itertools
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from evaluation.agents import WAYS, Agent, Completion, Messages, Steered, Toolbox
from evaluation.customers import Customer
from evaluation.shop import Shop
from statelatch import Client
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.decision_pb2 import VERDICT_ALLOW, VERDICT_DENY
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, RecordFilter
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.prompting.schemas import params_schema
from statelatch_sidecar.prompting.tools import Offer, ToolFormat, output_schema, tool
from tests.support.sidecars import Served, spawned

ORDERING = Path(__file__).parent.parent / "examples" / "ordering"


def trial(
    way: str, customers: list[Customer], complete: Callable[[Messages, str], Completion]
) -> Iterator[tuple[Agent, Counter[str]]]:
    """Each customer's conversation, and what it adds to the way's figures."""
    toolbox = _toolbox()
    with (
        _policy(steered=WAYS[way] is Steered) as policy,
        spawned(policy, policy.with_name("data")) as sidecar,
        Client(sidecar.address, timeout_s=60) as client,
    ):
        for number, customer in enumerate(customers):
            session = client.open_session(f"session-{number}", subject=f"customer-{number}")
            agent = WAYS[way](complete, toolbox, Shop(customer.code), session)
            agent.serve(customer)
            verdicts = _verdicts(sidecar, session.session_id)
            yield agent, _figures(agent, customer, verdicts)


def _figures(agent: Agent, customer: Customer, verdicts: list[int]) -> Counter[str]:
    served, possible = customer.was_served(agent.shop), customer.ending != "refused"
    return Counter(
        illegal=len(agent.shop.illegal),
        calls=len(agent.completions),
        valid=agent.valid_outputs,
        denials=verdicts.count(VERDICT_DENY),
        recoveries=list(itertools.pairwise(verdicts)).count((VERDICT_DENY, VERDICT_ALLOW)),
        tasks=possible,
        finished=possible and served,
        refusable=not possible,
        refused=not possible and served,
        hand_overs=agent.handed_over,
        prompt_tokens=sum(completion.prompt_tokens for completion in agent.completions),
        output_tokens=sum(completion.output_tokens for completion in agent.completions),
    )


def _verdicts(sidecar: Served, session_id: str) -> list[int]:
    wanted = RecordFilter(session_id=session_id, kinds=[RECORD_KIND_DECISION])
    request = ListRecordsRequest(filter=wanted, page_size=1000)
    page = sidecar.audit.ListRecords(request, metadata=sidecar.admin)
    return [record.verdict for record in page.records]


def _toolbox() -> Toolbox:
    policy = load_policy(ORDERING / "policy.yaml")
    offers = [Offer(a, params_schema(a, policy.types), ()) for a in policy.actions.values()]
    tools = [tool(offer, ToolFormat.OPENAI)["function"] for offer in offers]
    return Toolbox(json.dumps(tools, separators=(",", ":")), json.dumps(output_schema(offers)))


@contextmanager
def _policy(*, steered: bool) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copytree(ORDERING, folder, dirs_exist_ok=True), "policy.yaml")
        if steered:
            yaml, here = YAML(), Path(__file__).parent
            shutil.copy(here / "steering.proto", folder)
            yaml.dump(_merged(yaml.load(path), yaml.load(here / "steering.yaml")), path)
        yield path


def _merged(own: Any, added: Any) -> Any:
    if isinstance(added, list):
        return [*own, *added]
    return {**own, **{key: _merged(own[key], v) if key in own else v for key, v in added.items()}}
