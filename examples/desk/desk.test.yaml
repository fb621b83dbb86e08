scenarios:
  - name: three refunds in any 24 hours
    steps:
      - {propose: refund, params: {customer_id: c1, order_id: o1, amount_cents: 100}, result: Done.}
      - wait: 12h
      - {propose: refund, params: {customer_id: c1, order_id: o2, amount_cents: 100}, result: Done.}
      - {propose: refund, params: {customer_id: c1, order_id: o3, amount_cents: 100}, result: Done.}
      - wait: 11h59m59s
      - propose: refund
        params: {customer_id: c1, order_id: o4, amount_cents: 100}
        expect: {verdict: deny, rules: [refunds_a_day]}
      - wait: 1s
      - {propose: refund, params: {customer_id: c1, order_id: o4, amount_cents: 100}, result: Done.}

  - name: 50,000 cents for each customer
    steps:
      - {propose: refund, params: {customer_id: c1, order_id: o1, amount_cents: 50000}, result: Done.}
      - propose: refund
        params: {customer_id: c1, order_id: o2, amount_cents: 1}
        expect: {verdict: deny, rules: [cents_a_day]}
      - {propose: refund, params: {customer_id: c2, order_id: o2, amount_cents: 1}, result: Done.}

  - name: an order is refunded once, unless the refund failed
    steps:
      - {propose: refund, params: {customer_id: c1, order_id: o1, amount_cents: 100}, error: Declined.}
      - {propose: refund, params: {customer_id: c1, order_id: o1, amount_cents: 100}, result: Done.}
      - wait: 400d
      - propose: refund
        params: {customer_id: c2, order_id: o1, amount_cents: 100}
        expect: {verdict: deny, rules: [once_an_order]}
