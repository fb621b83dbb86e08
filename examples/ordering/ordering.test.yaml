data:
  - &order {order_id: order-1}

setups:
  verified:
    - propose: verify_user
      params: {code: "123456"}
      result: {verified: true}
      expect: {state: user_verified}
    - &search
      propose: search_docs
      params: {query: desk}
      result: {products: [{product_id: "100001", name: Desk, price_cents: 100000}]}
  drafted:
    - use: verified
    - propose: create_order
      params: {product_id: "100001", quantity: 2}
      result: {order_id: order-1, total_cents: 200000}
      expect: {state: order_confirming}
  confirmed:
    - use: drafted
    - event: customer_confirmed
  under_review:
    - use: verified
    - propose: create_order
      params: {product_id: "100001", quantity: 6}
      expect: {verdict: review, rules: [within_order_limit], message: "$6,000.00"}

scenarios:
  - name: a confirmed order is placed, and uses credit
    steps:
      - use: confirmed
      - propose: confirm_order
        params: *order
        result: placed
        expect: {state: executing, fields: {customer.credit_used_cents: 200000}}
      - {propose: mark_done, result: ok, expect: {state: done}}
      - {propose: mark_done, expect: {reason: SESSION_FINISHED}}

  - name: an order needs a verified customer
    steps:
      - *search
      - propose: create_order
        params: {product_id: "100001", quantity: 1}
        expect: {reason: ACTION_NOT_ALLOWED, message: verify_user}
      - propose: verify_user
        params: {code: "000000"}
        result: {verified: false}
        expect: {state: intent_collecting, held: true}
      - {release: step, state: aborted, expect: {state: aborted, held: false}}

  - name: a product must have been seen
    steps:
      - use: verified
      - propose: create_order
        params: {product_id: "999999", quantity: 1}
        expect: {reason: MISSING_FACT, rules: [product_seen]}

  - name: a third bad turn holds the session
    steps:
      - {output: I will order that now., turn: one, expect: {reason: FREE_TEXT}}
      - {output: '{"action": ', turn: one, expect: {reason: MALFORMED_OUTPUT}}
      - {propose: give_discount, expect: {reason: UNKNOWN_ACTION, held: false}}
      - {propose: verify_user, params: {code: "1"}, expect: {reason: INVALID_PARAMS, held: true}}

  - name: a large order goes ahead once it is approved
    steps:
      - use: under_review
      - approve: last
      - claim: last
        result: {order_id: order-1, total_cents: 600000}
        expect: {state: order_confirming}

  - name: a very large order needs two people from finance
    steps:
      - use: verified
      - propose: create_order
        params: {product_id: "100001", quantity: 26}
        expect: {verdict: review, rules: [within_order_limit, within_signing_limit]}
      - {approve: last, by: finance-1, groups: [finance]}
      - {claim: last, expect: {verdict: review}}
      - {approve: last, by: finance-2, groups: [finance]}
      - {claim: last, expect: {verdict: allow}}

  - name: a rejection reaches the model
    steps:
      - use: under_review
      - {reject: last, comment: Too many., expect: {reason: REVIEW_REJECTED, message: Too many.}}

  - name: a review ends after an hour
    steps:
      - use: under_review
      - wait: 1h
      - {claim: last, expect: {reason: REVIEW_EXPIRED}}

  - name: only an admin makes a VIP, whose limit is higher
    steps:
      - use: verified
      - {write: customer, fields: {tier: vip}, expect: {refused: CHANGE_REFUSED}}
      - {write: customer, fields: {tier: vip}, by: admin}
      - propose: create_order
        params: {product_id: "100001", quantity: 6}
        expect: {verdict: allow}

  - name: a doubtful or risky call goes to a person
    steps:
      - use: drafted
      - propose: abort_order
        params: *order
        confidence: 0.5
        expect: {verdict: review, rules: [confident]}
      - withdraw: last
      - propose: send_notice
        params: {text: Pay elsewhere.}
        risk: {fraud: 0.9}
        expect: {verdict: review, rules: [low_risk]}

  - name: a changed price holds the session
    steps:
      - use: verified
      - propose: create_order
        params: {product_id: "100001", quantity: 1}
        result: {order_id: order-1, total_cents: 100001}
        expect: {rules: [price_as_quoted], state: user_verified, held: true}

  - name: only the drafted order is placed or discarded
    steps:
      - use: drafted
      - propose: confirm_order
        params: {order_id: order-2}
        expect: {verdict: deny, rules: [own_order, customer_confirmed]}
      - propose: abort_order
        params: {order_id: order-2}
        expect: {verdict: deny, rules: [own_order]}
      - {propose: abort_order, params: *order, result: ok, expect: {state: aborted}}

  - name: two sessions share one credit limit, and a failure returns its share
    steps:
      - given: {customer: {credit_used_cents: 2700000}}
      - use: confirmed
      - {propose: confirm_order, params: *order}
      - open: second
      - {session: second, use: confirmed}
      - session: second
        propose: confirm_order
        params: *order
        expect: {verdict: deny, rules: [within_credit]}
      - report: last
        error: The card was declined.
        expect: {outcome: failed, held: true, fields: {customer.credit_used_cents: 2700000}}
      - {session: second, propose: confirm_order, params: *order}

  - name: a late report lifts the hold of a silent grant
    steps:
      - use: confirmed
      - {propose: confirm_order, params: *order, id: placing}
      - {wait: 30s, expect: {held: true}}
      - {report: placing, result: placed, expect: {state: executing, held: false}}
      - {report: placing, error: It failed., expect: {outcome: succeeded, rules: [conflict]}}
