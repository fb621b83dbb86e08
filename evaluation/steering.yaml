# Added to examples/ordering/policy.yaml for the third way. Every rule of that policy stays.
protos: [steering.proto]

entities:
  talk: {type: steering.v1.Talk}

events:
  user_message:
    steps:
      - when: session.state == "order_confirming"
        set: {talk.answered_draft: "true"}

prompt:
  facts:
    customer_said: session.user_messages
    next_step: >-
      session.state == "executing" ? "Call mark_done."
      : talk.answered_draft ? "The customer has not confirmed. Call abort_order if they declined."
      : session.state == "order_confirming" ? "Call ask_for_more to ask if the customer confirms."
      : size(purchase.products_seen) == 0 ? "Call ask_for_more to ask which product they want."
      : session.state == "intent_collecting" ? "Call ask_for_more to ask for their one-time code."
      : "Call create_order with the quantity that the customer asked for."

routes:
  - name: hours
    match: (?i)opening hours|when .* open
    reply: We are open from nine to five.
  - name: confirmed
    when: purchase.customer_confirmed
    action: confirm_order
    params: {order_id: purchase.order_id}
  - name: declined
    match: (?i)^no\b|\bcancel\b
    action: abort_order
    params: {order_id: purchase.order_id}
  - name: code
    match: (?i)(^|code\D{0,20})(?P<code>[0-9]{6})\b
    action: verify_user
    params: {code: match.code}
  - name: product_named
    match: (?i)\b(?P<product>desk|chair|lamp|monitor|keyboard|printer)
    when: size(purchase.products_seen) == 0
    action: search_docs
    params: {query: match.product}

actions:
  # A model that has no code invents one, and a wrong code holds the session.
  verify_user:
    choices:
      code:
        values: >-
          session.user_messages.map(text, extract(text, r"\b[0-9]{6}\b")).filter(code, code != "")
        from: [user_message]
  create_order:
    choices:
      product_id: {values: purchase.products_seen, from: [search_docs]}
  confirm_order:
    choices: &drafted
      order_id: {values: "[purchase.order_id]", from: [create_order]}
  abort_order:
    choices: *drafted
    # While `confirm_order` is not on offer, a small model takes this one in its place.
    needs:
      - {name: customer_answered, require: talk.answered_draft, from: [user_message]}
