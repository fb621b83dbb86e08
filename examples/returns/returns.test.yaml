subject: customer-1

data:
  - &verify_phone {event: sms_verified, data: {phone_number: phone-1}}

setups:
  validated:
    - propose: validate_order
      params: {order_id: order-1}
      result: {customer_id: customer-1, customer_tier: vip}
      expect: {state: validated, fields: {claim.order_id: order-1}}
  eligible:
    - use: validated
    - {propose: check_eligibility, params: {defective: true}, result: {eligible: true}}
  calculated:
    - use: eligible
    - propose: calculate_refund
      result: {refund_cents: 2500, refund_days: 1}
      expect: {state: calculated}

scenarios:
  - name: an eligible order is refunded, once there is a phone number
    steps:
      - use: calculated
      - {propose: update_inventory, result: {in_stock: 4}, expect: {state: restocked}}
      - {propose: confirm_return, expect: {reason: MISSING_FACT, rules: [phone_verified]}}
      - *verify_phone
      - {propose: confirm_return, result: {refund_days: 1}, expect: {state: confirmed}}

  - name: an ineligible order is never refunded
    steps:
      - use: validated
      - propose: check_eligibility
        params: {defective: false}
        result: {eligible: false, reason: Too late.}
        expect: {state: ineligible, fields: {claim.rejection: Too late.}}
      - {propose: calculate_refund, expect: {reason: ACTION_NOT_ALLOWED}}
      - *verify_phone
      - {propose: notify_rejection, result: {}, expect: {state: rejected}}

  - name: another customer's order holds the session
    steps:
      - propose: validate_order
        params: {order_id: order-2}
        result: {customer_id: customer-2}
        expect: {rules: [own_order], state: started, held: true}

  - name: a VIP's refund may not be slow
    steps:
      - use: eligible
      - propose: calculate_refund
        result: {refund_cents: 2500, refund_days: 5}
        expect: {rules: [vip_refund_time], held: true}

  - name: a person says how a timeout ended
    steps:
      - use: calculated
      - {propose: update_inventory, unknown: Timed out., expect: {outcome: unknown, held: true}}
      - {release: unknown_outcome, outcome: succeeded, expect: {state: restocked, held: false}}

  - name: an item is not restocked twice
    steps:
      - use: calculated
      - {propose: update_inventory, result: not JSON, expect: {rules: [result], held: true}}
      - {release: bad_result, state: calculated}
      - {propose: update_inventory, expect: {verdict: deny, rules: [not_restocked_yet]}}

  - name: the host cannot run an action, or redirect the messages
    steps:
      - propose: validate_order
        params: {order_id: order-1}
        execute: false
        expect: {reason: EXECUTE_REQUIRED}
      - write: customer
        fields: {phone_number: phone-2}
        expect: {refused: CHANGE_REFUSED, fields: {customer.phone_number: ""}}
