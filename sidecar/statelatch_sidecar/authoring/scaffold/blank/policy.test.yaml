scenarios:
  - name: an order is refunded only after it is looked up
    steps:
      - propose: refund
        params: {order_id: A1, amount_cents: 2500}
        expect: {verdict: deny, rules: [order_seen]}
      - propose: get_order
        params: {order_id: A1}
        result: {total_cents: 2500}
      - propose: refund
        params: {order_id: A1, amount_cents: 2500}
        result: ok
        expect: {verdict: allow, state: refunded}

  - name: too much is denied, and a large refund waits for a person
    steps:
      - propose: get_order
        params: {order_id: A1}
        result: {total_cents: 50000}
      - propose: refund
        params: {order_id: A1, amount_cents: 50001}
        expect: {verdict: deny, state: started}
      - propose: refund
        params: {order_id: A1, amount_cents: 50000}
        expect: {verdict: review, rules: [small_refund]}
