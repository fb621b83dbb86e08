"""A scripted agent takes two returns. In this folder, each in a terminal of its own:

python backend.py
RETURNS_ADDRESS=127.0.0.1:50061 statelatch serve policy.yaml
python agent.py [the sidecar's address]
"""

import json
import sys
import uuid
from typing import Any

import grpc

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.agent_service_pb2_grpc import AgentServiceStub

# What the model asks for, mistakes included. The model cannot send an event; the host does.
SCRIPTS: dict[str, list[tuple[str, str, dict[str, Any]]]] = {
    "customer-1": [
        ("model", "validate_order", {"order_id": "A-9"}),
        ("model", "validate_order", {"order_id": "A-1"}),
        ("model", "calculate_refund", {}),
        ("model", "check_eligibility", {"defective": False}),
        ("model", "calculate_refund", {}),
        ("model", "update_inventory", {}),
        ("model", "confirm_return", {}),
        ("host", "sms_verified", {"phone_number": "555-0101"}),
        ("model", "confirm_return", {}),
    ],
    "customer-2": [
        ("host", "sms_verified", {"phone_number": "555-0102"}),
        ("model", "validate_order", {"order_id": "A-2"}),
        ("model", "check_eligibility", {"defective": False}),
        ("model", "calculate_refund", {}),
        ("model", "notify_rejection", {}),
    ],
}


def play(agent: AgentServiceStub, subject: str) -> None:
    session_id = uuid.uuid4().hex
    agent.OpenSession(pb.OpenSessionRequest(session_id=session_id, subject=subject))
    for turn, (who, name, params) in enumerate(SCRIPTS[subject]):
        ids: dict[str, Any] = {"session_id": session_id, "request_id": str(turn)}
        if who == "host":
            agent.SendEvent(pb.SendEventRequest(event=name, data_json=json.dumps(params), **ids))
            print(f"  {name} (an event)")
            continue
        # One call decides, runs and settles the action. The host has no tools of its own.
        call = pb.Call(action=name, params_json=json.dumps(params))
        done = agent.Execute(pb.ExecuteRequest(call=call, **ids))
        told = done.session.hold.message or done.error or done.result_text or done.decision.message
        print(f"  {name} [{done.session.state}] {told}")


def main(address: str = "127.0.0.1:7433") -> None:
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        for subject in SCRIPTS:
            print(subject)
            play(AgentServiceStub(channel), subject)


if __name__ == "__main__":
    main(*sys.argv[1:])
