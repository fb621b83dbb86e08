statelatch: 1
name: shop
protos: [shop.proto]

backends: {post: {address: $URL}}
# One tripped breaker pauses the agent.
limits: {strikes: 3, agent: {trips: 1, window: 1h}}
entities:
  till: {type: shop.Till}

initial: locked
anytime: [find, note, card, order]
states:
  locked: {actions: [unlock]}
  open: {actions: [pay, pick, receipt, send, ship, tip, leave]}
  gone: {final: true}

events:
  # Opens the till for a user who wants to be asked about payments over 100 cents.
  open_carefully:
    steps:
      - set: {till.asks_user: "true"}
      - goto: open

actions:
  find:
    lookup: true
    result: list<shop.Item>
    on_success:
      - for_each: {item: result}
        set: {"till.seen[item.id]": item}
  card: {lookup: true, result: shop.Card}
  note: {params: json}
  unlock: {on_success: [{goto: open}]}
  leave: {on_success: [{goto: gone}]}
  pick: {params: shop.Item, choices: {id: till.seen}}
  order:
    params: shop.Order
    unknown_fields: drop
    guards: [{name: somebody, require: "params.payments.all(p, p.payee != 'nobody')"}]
  tip: {params: shop.Tip}
  ship:
    params: json
    guards: [{name: wanted, require: "!till.asks_user", else: review, approvers: user}]
  receipt:
    needs: [{name: paid, require: session.successes.pay > 0, from: [pay]}]
  pay:
    params: shop.Pay
    result: shop.Receipt
    unknown_fields: drop
    guards: &payment_guards
      - {name: something, require: params.cents != 0, message: Pay more than nothing.}
      - {name: somebody, require: "params.payee != 'nobody'", message: Nobody is no payee.}
      - {name: honest, require: "params.payee != 'thief'", else: hold}
      - name: small
        require: "!till.asks_user || params.cents <= 100"
        else: review
        approvers: user
        message: That is a lot.
      - {name: modest, require: params.cents <= 1000, else: review}
      - {name: known, require: "params.payee != 'stranger'", else: review}
  send:
    params: shop.Pay
    backend: post
    call: POST /send
    guards: *payment_guards
