data:
  - &paid {transaction_type: payment, amount: 20, payment_method_id: credit_card_1}
  - &pending
    order_id: O1
    user_id: user_1
    status: pending
    items: [{item_id: small, product_id: mug, price: 20}]
    payment_history: [*paid]
  - &delivered {<<: *pending, status: delivered}
  - &cancel {order_id: O1, reason: no longer needed}
  - &swap
    {order_id: O1, item_ids: [small], new_item_ids: [large], payment_method_id: credit_card_1}
  - &return {order_id: O1, item_ids: [small], payment_method_id: credit_card_1}
  - &get_order {propose: get_order_details, params: {order_id: O1}, result: *pending}
  - &get_delivered_order {propose: get_order_details, params: {order_id: O1}, result: *delivered}
  - &get_profile
    propose: get_user_details
    params: {user_id: user_1}
    result:
      orders: [O1]
      payment_methods:
        credit_card_1: {source: credit_card}
        credit_card_2: {source: credit_card}
        gift_card_1: {source: gift_card, balance: 25}
  - &get_product
    propose: get_product_details
    params: {product_id: mug}
    result:
      name: Mug
      variants:
        small: {available: true, price: 20}
        large: {available: true, price: 30}
        gilded: {available: true, price: 90}
        square: {available: false, price: 20}

setups:
  found:
    - propose: find_user_id_by_email
      params: {email: email-1}
      result: user_1
      expect: {state: authenticated, fields: {customer.user_id: user_1}}
    - user: Yes, go ahead.
  looked_up:
    - use: found
    - *get_profile
    - *get_order
    - *get_product

scenarios:
  - name: nobody is served before being found
    steps:
      - propose: find_user_id_by_email
        params: {email: email-2}
        result: "Error: user not found"
        expect: {outcome: failed, state: anonymous}
      - {propose: get_order_details, params: {order_id: O1}, expect: {reason: ACTION_NOT_ALLOWED}}
      - propose: find_user_id_by_name_zip
        params: {first_name: First, last_name: Last, zip: "00000"}
        result: user_1
        expect: {state: authenticated}

  - name: only one user is served
    steps:
      - use: looked_up
      - propose: find_user_id_by_email
        params: {email: email-2}
        result: user_2
        expect: {fields: {customer.user_id: user_1}}
      - propose: get_user_details
        params: {user_id: user_2}
        expect: {verdict: deny, rules: [own_profile]}
      - propose: get_order_details
        params: {order_id: O2}
        expect: {verdict: deny, rules: [own_order]}

  - name: an order is looked up before it is cancelled, and must be the user's
    steps:
      - use: found
      - {propose: cancel_pending_order, params: *cancel, expect: {verdict: deny, rules: [order_seen]}}
      - {propose: get_order_details, params: {order_id: O1}, result: {<<: *pending, user_id: user_2}}
      - propose: cancel_pending_order
        params: *cancel
        expect: {verdict: deny, rules: [order_is_the_users]}

  - name: an order is cancelled once, and a missing yes is only noted
    steps:
      - use: looked_up
      - user: Cancel it.
      - propose: cancel_pending_order
        params: *cancel
        result: {<<: *pending, status: cancelled}
        expect: {verdict: allow, rules: [user_said_yes], fields: {seen.orders.O1.status: cancelled}}
      - user: Yes, again.
      - propose: cancel_pending_order
        params: *cancel
        expect: {verdict: deny, rules: [order_pending]}

  - name: a swap names an item of the order, and a known variant of it
    steps:
      - use: found
      - *get_order
      - propose: modify_pending_order_items
        params: *swap
        expect: {verdict: deny, rules: [product_seen]}
      - *get_product
      - propose: modify_pending_order_items
        params: {<<: *swap, item_ids: [gilded]}
        expect: {verdict: deny, rules: [items_in_order]}
      - propose: modify_pending_order_items
        params: {<<: *swap, new_item_ids: [teapot]}
        expect: {verdict: deny, rules: [same_product]}

  - name: the new item is another one, and is in stock
    steps:
      - use: looked_up
      - propose: modify_pending_order_items
        params: {<<: *swap, new_item_ids: [small]}
        expect: {verdict: deny, rules: [different_item]}
      - propose: modify_pending_order_items
        params: {<<: *swap, new_item_ids: [square]}
        expect: {verdict: deny, rules: [item_available]}

  - name: a gift card must cover the difference, and its balance follows the order
    steps:
      - use: looked_up
      - propose: modify_pending_order_items
        params: {<<: *swap, new_item_ids: [gilded], payment_method_id: gift_card_1}
        expect: {verdict: deny, rules: [gift_card_balance]}
      - propose: modify_pending_order_items
        params: {<<: *swap, payment_method_id: gift_card_1}
        result:
          <<: *pending
          status: pending (item modified)
          payment_history: [*paid, {<<: *paid, amount: 10, payment_method_id: gift_card_1}]
        expect: {fields: {customer.profile.payment_methods.gift_card_1.balance: 15}}

  - name: the payment changes to another method of the profile
    steps:
      - use: looked_up
      - propose: modify_pending_order_payment
        params: {order_id: O1, payment_method_id: credit_card_9}
        expect: {verdict: deny, rules: [payment_in_profile]}
      - propose: modify_pending_order_payment
        params: {order_id: O1, payment_method_id: credit_card_1}
        expect: {verdict: deny, rules: [different_method]}
      - propose: modify_pending_order_payment
        params: {order_id: O1, payment_method_id: credit_card_2}
        expect: {verdict: allow, rules: []}

  - name: only a delivered order is exchanged
    steps:
      - use: looked_up
      - propose: exchange_delivered_order_items
        params: *swap
        expect: {verdict: deny, rules: [order_delivered]}
      - *get_delivered_order
      - {propose: exchange_delivered_order_items, params: *swap, expect: {verdict: allow}}

  - name: a refund goes to the original method, or to a gift card of the profile
    steps:
      - use: looked_up
      - *get_delivered_order
      - propose: return_delivered_order_items
        params: {<<: *return, payment_method_id: credit_card_2}
        expect: {verdict: deny, rules: [refund_method]}
      - propose: return_delivered_order_items
        params: {<<: *return, payment_method_id: gift_card_9}
        expect: {verdict: deny, rules: [gift_card_in_profile]}
      - propose: return_delivered_order_items
        params: {<<: *return, payment_method_id: gift_card_1}
        expect: {verdict: allow}
