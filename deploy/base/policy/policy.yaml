# Put your own policy here, and list its files in ../kustomization.yaml.
statelatch: 1
name: refunds
protos: [refunds.proto]

constants:
  limit_cents: 10000

initial: started
states:
  started: {actions: [refund]}
  refunded: {final: true}

actions:
  refund:
    params: refunds.v1.Refund
    timeout: 60s
    guards:
      - name: within_limit
        require: params.amount_cents <= limit_cents
    on_success:
      - goto: refunded
