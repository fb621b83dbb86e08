# The field rules, the need and the three guards of the benchmark's policy. The caller brings the facts.
package shop

default allow := false

allow if {
	regex.match(`^[0-9]{6}$`, input.params.product_id)
	input.params.quantity >= 1
	input.params.quantity <= 100
	total_cents := input.basket.prices_cents[input.params.product_id] * input.params.quantity
	input.confidence >= 0.6
	total_cents <= 100000
	input.account.spent_cents + total_cents <= 1000000000
}
