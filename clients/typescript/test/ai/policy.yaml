# The policy of the tests of `guarded` and of the Vercel AI SDK's adapter.
statelatch: 1
name: shop
protos: [shop.proto]

backends:
  post: { address: $POST_URL }

initial: locked
anytime: [note, card, pay, send, wipe, erase]
states:
  locked: { actions: [unlock] }
  open: { actions: [refund] }

actions:
  note: { params: json }
  card: { lookup: true, result: shop.Card }
  unlock: { on_success: [{ goto: open }] }
  refund: { params: shop.Pay }
  wipe: { params: json, high_risk: true }
  erase:
    params: json
    guards:
      - { name: slight, require: params.size < 1, else: review }
  pay:
    params: shop.Pay
    unknown_fields: drop
    guards:
      - { name: known, require: params.payee != 'nobody', message: Nobody is no payee. }
      - { name: honest, require: params.payee != 'thief', else: hold }
      - { name: small, require: params.cents <= 1000, else: review }
      - { name: few, require: session.successes.pay < 2, else: review }
  send:
    params: shop.Pay
    backend: post
    call: POST /send
    guards:
      - { name: small, require: params.cents <= 1000, else: review }
