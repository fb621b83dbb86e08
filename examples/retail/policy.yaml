# A shop's customer service, by the rules of tau-bench. It serves one user, whom it must find
# first, and judges each write on the order, products and profile that it has looked up.
statelatch: 1
name: retail
protos: [retail.proto]

entities:
  customer:
    type: retail.v1.Customer
    writers:
      user_id: [once, find_user_id_by_email, find_user_id_by_name_zip]
  seen:
    type: retail.v1.Seen

initial: anonymous
anytime:
  - find_user_id_by_email
  - find_user_id_by_name_zip
  - calculate
  - think
  - transfer_to_human_agents
states:
  anonymous:
  authenticated:
    actions:
      - get_user_details
      - get_order_details
      - get_product_details
      - list_all_product_types
      - cancel_pending_order
      - modify_pending_order_address
      - modify_pending_order_payment
      - modify_pending_order_items
      - return_delivered_order_items
      - exchange_delivered_order_items
      - modify_user_address

failed_when: result_text.startsWith("Error")

let:
  order: seen.orders[params.order_id]
  original_method: order.payment_history[0].payment_method_id
  methods: customer.profile.payment_methods
  by_gift_card: params.payment_method_id.startsWith("gift_card")
  history: seen.orders[?params.order_id].?payment_history.orValue(result.payment_history)
  new_transactions: result.payment_history.slice(size(history), size(result.payment_history))
  # Swapping items: the two lists pair up by position.
  swaps: lists.range(size(params.item_ids))
  old_items: params.item_ids.map(id, order.items.filter(item, item.item_id == id)[0])
  products: old_items.map(item, seen.products[item.product_id])
  new_items: swaps.map(i, products[i].variants[params.new_item_ids[i]])
  price_difference: sum(new_items.map(item, item.price) + old_items.map(item, -item.price))

needs:
  - name: order_seen
    actions: &order_writes
      - cancel_pending_order
      - modify_pending_order_address
      - modify_pending_order_payment
      - modify_pending_order_items
      - return_delivered_order_items
      - exchange_delivered_order_items
    require: params.order_id in seen.orders
    from: [get_order_details]
    message: Order {params.order_id} has not been looked up.
  - name: items_in_order
    actions:
      - modify_pending_order_items
      - exchange_delivered_order_items
      - return_delivered_order_items
    for_each: {id: params.item_ids}
    require: >-
      size(params.item_ids.filter(other, other == id))
        <= size(order.items.filter(item, item.item_id == id))
    message: >-
      The order does not have item {id}, or not so many of it.
      Its items are {order.items.map(item, item.item_id)}.
  - name: product_seen
    actions: &item_swaps [modify_pending_order_items, exchange_delivered_order_items]
    for_each: {item: old_items}
    require: item.product_id in seen.products
    from: [get_product_details]
    message: Product {item.product_id} has not been looked up.
  - name: same_product
    actions: *item_swaps
    for_each: {i: swaps}
    require: params.new_item_ids[i] in products[i].variants
    message: Item {params.new_item_ids[i]} is not a variant of {products[i].name}.
  - name: payment_in_profile
    actions: &charging
      - modify_pending_order_items
      - exchange_delivered_order_items
      - modify_pending_order_payment
    # The order vouches for its own method, but only the profile has a gift card's balance.
    # Each of these actions says what its `charge` is.
    require: >-
      params.payment_method_id in methods
        || params.payment_method_id == original_method && !(by_gift_card && charge > 0.0)
    from: [get_user_details]
    message: "{params.payment_method_id} has not been seen in the user's profile."

guards:
  # A "yes" can be worded in many ways, so missing one is only noted.
  - name: user_said_yes
    actions:
      - cancel_pending_order
      - modify_pending_order_address
      - modify_pending_order_payment
      - modify_pending_order_items
      - return_delivered_order_items
      - exchange_delivered_order_items
      - modify_user_address
    require: >-
      session.user_messages.last().orValue("").matches(r"(?i)\b(yes|confirm|proceed|go ahead)")
    else: warn
    message: The user's last message does not confirm this.
  - name: own_profile
    actions: [get_user_details, modify_user_address]
    require: params.user_id == customer.user_id
    message: This conversation is with {customer.user_id}, and no other user can be served in it.
  - name: order_is_the_users
    actions: *order_writes
    require: order.user_id == customer.user_id
    message: This order is another user's.
  # Changing the items changes the status, so nothing else can follow that.
  - name: order_pending
    actions:
      - cancel_pending_order
      - modify_pending_order_address
      - modify_pending_order_payment
      - modify_pending_order_items
    require: order.status == "pending"
    message: Only a pending order can be changed or cancelled, and this one is {order.status}.
  - name: order_delivered
    actions: [return_delivered_order_items, exchange_delivered_order_items]
    require: order.status == "delivered"
    message: Only a delivered order can be returned or exchanged, and this one is {order.status}.
  - name: different_item
    actions: *item_swaps
    for_each: {i: swaps}
    require: params.new_item_ids[i] != params.item_ids[i]
    message: Item {params.item_ids[i]} cannot be swapped for itself; leave it out of both lists.
  - name: item_available
    actions: *item_swaps
    for_each: {i: swaps}
    require: new_items[i].available
    message: Item {params.new_item_ids[i]} is not available.
  - name: gift_card_balance
    actions: *charging
    when: by_gift_card && charge > 0.0
    require: charge <= methods[params.payment_method_id].balance
    message: The gift card holds {methods[params.payment_method_id].balance}, and {charge} is due.

actions:
  find_user_id_by_email:
    params: retail.v1.FindByEmail
    on_success: &authenticate
      - when: customer.user_id == "" && result != ""
        set: {customer.user_id: result}
        goto: authenticated

  find_user_id_by_name_zip:
    params: retail.v1.FindByName
    on_success: *authenticate

  get_user_details:
    lookup: true
    params: retail.v1.GetUser
    result: retail.v1.Profile
    on_success:
      - when: params.user_id == customer.user_id
        set: {customer.profile: result}

  get_order_details:
    lookup: true
    params: retail.v1.GetOrder
    result: retail.v1.Order
    guards:
      - name: own_order
        when: has(customer.profile)
        require: params.order_id in customer.profile.orders
        message: "{params.order_id} is not one of this user's orders: {customer.profile.orders}."
    on_success:
      - &keep_order
        set:
          seen.orders[result.order_id]: result

  get_product_details:
    lookup: true
    params: retail.v1.GetProduct
    result: retail.v1.Product
    on_success:
      - set:
          seen.products[params.product_id]: result

  list_all_product_types:
    description: List the products and their ids.
    lookup: true

  calculate:
    lookup: true
    params: retail.v1.Calculate

  think:
    lookup: true
    params: retail.v1.Think

  transfer_to_human_agents:
    params: retail.v1.Transfer

  cancel_pending_order:
    params: retail.v1.Cancel
    result: retail.v1.Order
    on_success:
      # No write returns a gift card's new balance, so follow the order's new transactions.
      - &follow_gift_cards
        for_each: {entry: new_transactions}
        when: methods[?entry.payment_method_id].?source.orValue("") == "gift_card"
        set:
          customer.profile.payment_methods[entry.payment_method_id].balance: >-
            sum([customer.profile.payment_methods[entry.payment_method_id].balance,
              entry.transaction_type == "refund" ? entry.amount : -entry.amount])
      - *keep_order

  modify_pending_order_address:
    params: retail.v1.ChangeOrderAddress
    result: retail.v1.Order
    on_success: [*keep_order]

  modify_pending_order_payment:
    params: retail.v1.ChangePayment
    result: retail.v1.Order
    let:
      payment: order.payment_history.filter(t, t.transaction_type == "payment").last().value()
      charge: payment.amount
    guards:
      - name: different_method
        require: params.payment_method_id != payment.payment_method_id
        message: The order is already paid with {payment.payment_method_id}.
    on_success: [*follow_gift_cards, *keep_order]

  modify_pending_order_items:
    description: Swap items of a pending order for other variants. This can be done only once.
    params: retail.v1.SwapItems
    result: retail.v1.Order
    let:
      charge: price_difference
    on_success: [*follow_gift_cards, *keep_order]

  exchange_delivered_order_items:
    description: Exchange items of a delivered order for other variants. This can be done only once.
    params: retail.v1.SwapItems
    result: retail.v1.Order
    let:
      charge: price_difference
    on_success: [*keep_order]

  return_delivered_order_items:
    params: retail.v1.ReturnItems
    result: retail.v1.Order
    needs:
      - name: gift_card_in_profile
        when: by_gift_card && params.payment_method_id != original_method
        require: params.payment_method_id in methods
        from: [get_user_details]
        message: "{params.payment_method_id} has not been seen in the user's profile."
    guards:
      - name: refund_method
        require: params.payment_method_id == original_method || by_gift_card
        message: A refund goes to {original_method}, which paid for the order, or to a gift card.
    on_success: [*keep_order]

  modify_user_address:
    params: retail.v1.ChangeUserAddress

properties:
  - name: known_before_served
    state: anonymous
    never_after: authenticated
