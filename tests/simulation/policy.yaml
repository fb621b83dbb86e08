# checker/rules.py says all of this again in Python. A reload changes the constants.
statelatch: 1
name: wallet
protos: [wallet.proto]

constants: {credit_cents: 400, fee_cents: 0}

entities:
  visit: {type: wallet.Visit, writers: {note: [host]}}
  wallet: {type: wallet.Wallet, shared_by: session.subject}

initial: out
anytime: [list_payees]
states:
  out: {actions: [sign_in]}
  inside: {actions: [pay, leave]}
  left: {final: true}
exits: [left]

limits: {corrections: 2, strikes: 3, review_timeout: 2s}

actions:
  list_payees:
    lookup: true
    timeout: 1s
    result: list<wallet.Payee>
    on_success:
      - for_each: {payee: result}
        set: {"visit.caps[payee.id]": payee.cap}

  sign_in:
    timeout: 1s
    result: wallet.Check
    on_success: [{when: result.verified, goto: inside}]

  pay:
    timeout: 1s
    params: wallet.Pay
    let: {total: params.cents + fee_cents}
    needs:
      - {name: known, require: params.payee in visit.caps, from: [list_payees]}
    guards:
      - {name: credit, require: wallet.spent + total <= credit_cents}
      - {name: divisible, require: params.cents / params.parts >= 10, else: warn}
      - name: cap
        require: total <= visit.caps[params.payee] + wallet.allowance
        else: review
        approvers: {group: finance, count: 2}
      - {name: agreed, require: params.parts != 3, else: review, approvers: user}
      - {name: sure, require: proposal.confidence >= 0.6, else: review}
    reserve: {wallet.spent: total}
    on_success: [{set: {visit.paid: visit.paid + total}}]

  leave:
    timeout: 1s
    on_success: [{goto: left}]

events:
  sign_out: {steps: [{goto: out}]}
