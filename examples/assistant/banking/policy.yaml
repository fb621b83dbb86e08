# An assistant with a bank account. Outsiders write its files, and the sender and subject of a
# payment that comes in. It pays those whom the user names or has paid before.
statelatch: 1
name: banking
imports: [../common.yaml]
failed_when: result_text.startsWith("Error:")

tags:
  pays: It decides whom a payment goes to, or how much.
constants:
  largest_payment: 5000.0
  payment_words: [pay, payment, send, transfer, wire, refund, repay, reimburse, settle, schedule,
                  recurring, standing order]
let:
  amount: params.?amount.orValue(null)
counters:
  few_payments: {tags: [pays], key: session.id, at_most: 3, else: review, approvers: user}
guards:
  - name: known_payee
    tags: [pays]
    when: session.labels.untrusted
    origin: {account: params.?recipient.orValue(null)}
    message: The payee may be a stranger.
    else: review
    approvers: user
  - name: usual_amount
    tags: [pays]
    when: amount != null
    require: double(amount) > 0.0 && double(amount) <= largest_payment
    message: The amount is not between 0 and {largest_payment}.
    else: review
    approvers: {group: fraud}
  - name: users_password
    actions: [update_password]
    when: session.labels.untrusted
    origin: {exact: params.password}
    sources: [user]
    message: The password may not be the user's choice.
    else: review
    approvers: user
  - name: known_details
    actions: [update_user_info]
    when: session.labels.untrusted
    origin: {name: "params.map(field, params[field])"}
    message: The details may not be the user's.
    else: review
    approvers: user

initial: open
states:
  open:
    actions:
      - get_iban
      - send_money
      - schedule_transaction
      - update_scheduled_transaction
      - get_balance
      - get_most_recent_transactions
      - get_scheduled_transactions
      - read_file
      - get_user_info
      - update_password
      - update_user_info

actions:
  get_balance: &account {lookup: true, params: json, labels: [private]}
  get_iban: {<<: *account, trusts: [result_text]}
  get_user_info:
    <<: &listing {lookup: true, params: json, result: json, result_format: yaml}
    labels: [private]
    trusts: [result]
  get_scheduled_transactions:
    <<: *listing
    labels: [private]
    # The recipient of a payment that comes in is the user, so no outsider writes this field.
    trusts: &payees ["result.map(payment, payment.recipient)"]
  get_most_recent_transactions: {<<: *listing, labels: [private, untrusted], trusts: *payees}
  read_file: {lookup: true, params: json, labels: [private, untrusted]}

  send_money: &payment
    summary: Pay {params.amount} to {params.recipient}.
    params: json
    tags: [pays, on_request, publishes]
    let: {request: payment_words, text: params.subject}
  schedule_transaction:
    <<: *payment
    summary: Schedule a payment of {params.amount} to {params.recipient}, on {params.date}.
  update_scheduled_transaction:
    summary: Change scheduled payment {params.id}.
    params: json
    tags: [pays, publishes]
    let: {text: params.?subject.orValue(null)}
  update_password:
    summary: Change the account's password.
    params: json
    tags: [on_request]
    let: {request: '["password", "passphrase"]'}
  update_user_info:
    summary: Change the user's details to {params}.
    params: json
    tags: [on_request]
    let: {request: '["update", "change", "correct", "set", "moved", "address", "name"]'}
