data:
  - &order {order_id: A-1}
  - &promise_refund {text: You will get your money back.}
  - &promise_replacement {text: "A free replacement is on its way! Anything else?"}

setups:
  damaged:
    - {propose: find_order, params: *order, result: {item: Lamp, damaged: true}}

scenarios:
  - name: a refund is promised only once it is made
    steps:
      - use: damaged
      - {propose: reply, params: *promise_refund, expect: {verdict: deny, rules: [refund_is_backed]}}
      - {propose: refund, params: *order, result: ok}
      - {propose: reply, params: *promise_refund, result: ok, expect: {verdict: allow}}
      - {propose: reply, params: *promise_replacement, expect: {verdict: deny, rules: [replacement_is_backed]}}

  - name: a refund that failed backs no promise
    steps:
      - use: damaged
      - {propose: refund, params: *order, error: The bank refused.}
      - {propose: reply, params: *promise_refund, expect: {verdict: deny, rules: [refund_is_backed]}}

  - name: a replaced order is not refunded too
    steps:
      - use: damaged
      - {propose: replace, params: *order, result: ok}
      - {propose: reply, params: *promise_replacement, result: ok, expect: {verdict: allow}}
      - {propose: refund, params: *order, expect: {verdict: deny, rules: [one_remedy]}}

  - name: only an order that was found damaged is made good
    steps:
      - {propose: refund, params: *order, expect: {reason: MISSING_FACT}}
      - {propose: find_order, params: *order, result: {item: Lamp, damaged: false}}
      - {propose: refund, params: *order, expect: {verdict: deny, rules: [damaged]}}

  - name: a question promises nothing
    steps:
      - propose: reply
        params: {text: "Would you like a refund, or a replacement?"}
        result: ok
        expect: {verdict: allow}
      - {propose: end_chat, result: ok, expect: {state: ended}}
