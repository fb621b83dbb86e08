# A returns desk. The sidecar runs every action itself, and only in this order:
#
#   validate_order ▶ check_eligibility ▶ calculate_refund ▶ update_inventory ▶ confirm_return
#                                      ▶ notify_rejection
statelatch: 1
name: returns
protos: [returns.proto]

constants:
  vip_refund_days: 1

backends:
  shop:
    address: $RETURNS_ADDRESS
    service: returns.v1.Returns

entities:
  claim:
    type: returns.v1.Claim
    writers:
      order_id: [validate_order, once]
  customer:
    type: returns.v1.Customer
    shared_by: session.subject
    writers:
      tier: [validate_order, admin]
      # Neither the model, the host's SetFields nor an admin can redirect the messages.
      phone_number: [sms_verified]

initial: started
states:
  started: {actions: [validate_order]}
  validated: {actions: [check_eligibility]}
  ineligible: {actions: [notify_rejection]}
  eligible: {actions: [calculate_refund]}
  calculated: {actions: [update_inventory]}
  restocked: {actions: [confirm_return]}
  rejected: {final: true}
  confirmed: {final: true}

needs:
  - name: phone_verified
    actions: [notify_rejection, confirm_return]
    require: customer.phone_number != ""
    message: The customer has not verified a phone number.
    from: [sms_verified]

# Each method of the service gives its action's `result`.
actions:
  validate_order:
    backend: shop
    call: ValidateOrder
    params: returns.v1.OrderRef
    idempotent: true
    timeout: 10s
    postconditions:
      - name: own_order
        require: result.customer_id == session.subject
        message: The order is another customer's.
    on_success:
      - set:
          claim.order_id: params.order_id
          customer.tier: result.customer_tier
        goto: validated

  check_eligibility:
    backend: shop
    call: CheckEligibility
    params: returns.v1.Grounds
    reads: [claim.order_id]
    idempotent: true
    timeout: 10s
    on_success:
      - when: result.eligible
        goto: eligible
      - when: "!result.eligible"
        set: {claim.rejection: result.reason}
        goto: ineligible

  notify_rejection:
    description: Tell the customer why the order cannot be returned.
    backend: shop
    call: NotifyRejection
    reads: [claim.order_id, claim.rejection, customer.phone_number]
    timeout: 10s
    on_success:
      - goto: rejected

  calculate_refund:
    description: Work out how much is refunded, and how soon.
    backend: shop
    call: CalculateRefund
    reads: [claim.order_id, customer.tier]
    idempotent: true
    timeout: 10s
    postconditions:
      - &vip_refund_time
        name: vip_refund_time
        when: customer.tier == "vip"
        require: result.refund_days == vip_refund_days
        message: A VIP's refund takes {vip_refund_days} day(s), not {result.refund_days}.
    on_success:
      - set:
          claim.refund_cents: result.refund_cents
          claim.refund_days: result.refund_days
        goto: calculated

  # Not idempotent: after a timeout it is not sent again, and a person says how it ended.
  update_inventory:
    description: Put the returned item back in stock.
    backend: shop
    call: UpdateInventory
    reads: [claim.order_id]
    timeout: 10s
    guards:
      # After an answer that cannot be read, a person may release the session in this same state.
      - name: not_restocked_yet
        require: session.successes.update_inventory == 0
        message: The item is already back in stock.
    on_success:
      - goto: restocked

  confirm_return:
    description: Promise the customer the refund.
    backend: shop
    call: ConfirmReturn
    reads: [claim.order_id, claim.refund_cents, claim.refund_days, customer.phone_number]
    timeout: 10s
    postconditions: [*vip_refund_time]
    on_success:
      - goto: confirmed

events:
  sms_verified:
    description: The customer typed the code that was sent to this number.
    data: returns.v1.SmsVerified
    steps:
      - set: {customer.phone_number: data.phone_number}

exits: [rejected]

properties:
  - name: eligibility_needs_an_order
    action: check_eligibility
    only_after: validate_order
  - name: refund_needs_eligibility
    action: calculate_refund
    only_after: eligible
  - name: no_refund_after_rejection
    action: calculate_refund
    never_after: ineligible
  - name: restocked_after_calculating
    action: update_inventory
    only_after: calculate_refund
  - name: restocked_once
    action: update_inventory
    at_most: 1
  - name: confirmed_after_restocking
    action: confirm_return
    only_after: update_inventory
