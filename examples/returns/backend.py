"""The shop's gRPC backend. It knows none of the policy's rules, and does whatever reaches it."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import grpc

# Compiled at start from the file beside this one, which the policy names too.
protos, services = grpc.protos_and_services("returns.proto")

RETURN_WINDOW_DAYS = 30
REFUND_DAYS = 7


class Sale(NamedTuple):
    customer_id: str
    tier: str
    price_cents: int
    age_days: int


SALES = {
    "A-1": Sale("customer-1", "vip", 45000, age_days=3),
    "A-2": Sale("customer-2", "standard", 12000, age_days=90),
}


class Returns:
    def __init__(self, vip_refund_days: int) -> None:
        self.vip_refund_days = vip_refund_days
        self.in_stock = 0

    def ValidateOrder(self, request: Any, context: grpc.ServicerContext) -> Any:
        if request.order_id not in SALES:
            # This status tells the sidecar that the call certainly had no effect.
            context.abort(grpc.StatusCode.NOT_FOUND, "There is no such order.")
        sale = SALES[request.order_id]
        return protos.Order(customer_id=sale.customer_id, customer_tier=sale.tier)

    def CheckEligibility(self, request: Any, _context: grpc.ServicerContext) -> Any:
        if request.params.defective or SALES[request.claim.order_id].age_days <= RETURN_WINDOW_DAYS:
            return protos.Eligibility(eligible=True)
        return protos.Eligibility(reason=f"It is over {RETURN_WINDOW_DAYS} days old.")

    def NotifyRejection(self, request: Any, _context: grpc.ServicerContext) -> Any:
        claim = request.claim
        send_sms(request.customer, f"{claim.order_id} cannot be returned. {claim.rejection}")
        return protos.Notice()

    def CalculateRefund(self, request: Any, _context: grpc.ServicerContext) -> Any:
        return protos.Refund(
            refund_cents=SALES[request.claim.order_id].price_cents,
            refund_days=self.vip_refund_days if request.customer.tier == "vip" else REFUND_DAYS,
        )

    def UpdateInventory(self, request: Any, _context: grpc.ServicerContext) -> Any:
        self.in_stock += 1
        print(f"Restocked {request.claim.order_id}", flush=True)
        return protos.Stock(in_stock=self.in_stock)

    def ConfirmReturn(self, request: Any, _context: grpc.ServicerContext) -> Any:
        claim = request.claim
        send_sms(request.customer, f"{claim.refund_cents} cents in {claim.refund_days} day(s).")
        return protos.Confirmation(refund_days=claim.refund_days)


def send_sms(customer: Any, text: str) -> None:
    """The example's phone is the terminal."""
    print(f"SMS to {customer.phone_number}: {text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", default="127.0.0.1:50061", metavar="ADDRESS")
    parser.add_argument(
        "--vip-refund-days", type=int, default=1, help="any other number breaks the postcondition"
    )
    options = parser.parse_args()
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    services.add_ReturnsServicer_to_server(Returns(options.vip_refund_days), server)
    port = server.add_insecure_port(options.listen)
    server.start()
    print(f"Listening on port {port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
