# A shop's help desk. All that the model says goes through `reply`, so it can promise a refund
# or a replacement only after the action that gives one has succeeded.
statelatch: 1
name: chat
protos: [chat.proto]

constants:
  opening_hours: 9:00 to 17:00
  # Each matches its words in any sentence but a question.
  states_refund: '(?i)(refund|reimburs|money\s+back)[^.!?\n]*([.!\n]|$)'
  states_replacement: '(?i)(replac|new\s+one|for\s+free|free\s+of\s+charge)[^.!?\n]*([.!\n]|$)'

entities:
  case: {type: chat.v1.Case}

initial: helping
states:
  helping: {actions: [reply, find_order, refund, replace, end_chat]}
  ended: {final: true}

prompt:
  facts:
    orders: case.orders
    remedies_given: case.remedies

routes:
  - name: hours
    match: (?i)\bopening hours\b
    reply: We are open from {opening_hours}.
  - name: order_named
    match: (?i)\border (?P<id>[a-z]-[0-9]+)\b
    action: find_order
    params: {order_id: match.id.upperAscii()}

guards:
  - name: damaged
    actions: [refund, replace]
    require: case.orders[params.order_id].damaged
    message: This order arrived undamaged.
  - name: one_remedy
    actions: [refund, replace]
    require: "!(params.order_id in case.remedies)"
    message: This order has been made good already.

actions:
  reply:
    description: Say something to the customer.
    lookup: true
    params: chat.v1.Reply
    guards:
      - name: refund_is_backed
        when: params.text.matches(states_refund)
        require: session.successes.refund > 0
        message: No refund has been made. Call `refund` first, or answer without mentioning one.
      - name: replacement_is_backed
        when: params.text.matches(states_replacement)
        require: session.successes.replace > 0
        message: Nothing has been sent. Call `replace` first, or answer without mentioning it.

  find_order:
    description: Look up one of the customer's orders.
    lookup: true
    params: chat.v1.OrderRef
    result: chat.v1.Order
    examples: [{order_id: A-1}]
    on_success:
      - set:
          case.orders[params.order_id]: result

  refund:
    description: Pay back the price of an order that arrived damaged.
    params: chat.v1.OrderRef
    choices: &found
      order_id: {values: case.orders, from: [find_order]}
    on_success:
      - set:
          case.remedies[params.order_id]: "'refund'"

  replace:
    description: Send a free replacement for an order that arrived damaged.
    params: chat.v1.OrderRef
    choices: *found
    on_success:
      - set:
          case.remedies[params.order_id]: "'replacement'"

  end_chat:
    description: End the chat, once the customer says goodbye.
    on_success:
      - goto: ended
