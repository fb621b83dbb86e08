# An airline's customer service, by the rules of tau-bench (edition 1) and tau2-bench (edition 2).
# The backend checks few of them. Lookups fill `seen`, and each write is judged on what is there.
statelatch: 1
name: airline
protos: [airline.proto]

constants:
  edition: 1
  zone: "-05:00"
  bag_fee: 50
  insurance_fee: 30
  # Free checked bags for each passenger.
  allowance:
    regular: {basic_economy: 0, economy: 1, business: 2}
    silver: {basic_economy: 1, economy: 2, business: 3}
    gold: {basic_economy: 2, economy: 3, business: 3}
  most_payments: {certificate: 1, credit_card: 1, gift_card: 3}

entities:
  seen:
    type: airline.v1.Seen
  visit:
    type: airline.v1.Visit
    writers:
      gave_insured_reason: [user_message]
      reported_cancellation: [user_message]
      reported_delay: [user_message]

# The rules put no order on the calls, so there is one state.
initial: helping
states:
  helping:
    actions:
      - book_reservation
      - update_reservation_flights
      - update_reservation_baggages
      - update_reservation_passengers
      - cancel_reservation
      - send_certificate
      - transfer_to_human_agents
anytime:
  - get_user_details
  - get_reservation_details
  - get_flight_status
  - search_direct_flight
  - search_onestop_flight
  - list_all_airports
  - calculate
  - think

failed_when: result_text.startsWith("Error")

# Some of these use names to which each action gives its own meaning: `user_id`, `cabin`, `party`.
let:
  user: seen.users[user_id]
  reservation: seen.reservations[params.reservation_id]
  # Edition 1's backend goes on reporting the old cabin after a change.
  booked_cabin: visit.changed_to[?params.reservation_id].orValue(reservation.cabin)
  today: format_time(now, "%Y-%m-%d", zone)
  statuses: >-
    reservation.flights.map(f, seen.flights[f.flight_number].days[?f.date].?status.orValue(""))
  flown: >-
    lists.range(size(statuses)).exists(i, statuses[i] in ["flying", "landed"]
      || reservation.flights[i].date < today && statuses[i] != "cancelled")
  tier: 'user_id in seen.users ? user.membership : "regular"'
  free_bags: >-
    party * (edition == 2 && tier == "gold" && cabin == "business" ? 4 : allowance[tier][cabin])
  paid_bags: math.greatest(params.total_baggages - free_bags, 0)

needs:
  - name: reservation_seen
    actions: &changes
      - update_reservation_flights
      - update_reservation_baggages
      - update_reservation_passengers
      - cancel_reservation
    require: params.reservation_id in seen.reservations
    from: [get_reservation_details]
    message: Reservation {params.reservation_id} has not been looked up.
  - name: user_seen
    actions: [book_reservation, send_certificate]
    require: user_id in seen.users
    from: [get_user_details]
    message: The profile of {user_id} has not been looked up.
  # Short of the profile, a reservation vouches for the method that paid for it.
  - name: payment_seen
    actions: [update_reservation_flights, update_reservation_baggages]
    require: >-
      user_id in seen.users
        || reservation.payment_history.exists(p, p.payment_id == params.payment_id)
    from: [get_user_details]
    message: "{params.payment_id} has not been seen in the profile of {user_id}."

guards:
  # A "yes" can be worded in many ways, so missing one is only noted.
  - name: user_said_yes
    actions:
      - book_reservation
      - update_reservation_flights
      - update_reservation_baggages
      - update_reservation_passengers
      - cancel_reservation
    require: >-
      session.user_messages.last().orValue("").matches(r"(?i)\b(yes|confirm|proceed|go ahead)")
    else: warn
    message: The user's last message does not confirm this.
  - name: own_reservation
    actions: *changes
    when: size(seen.users) > 0
    require: reservation.user_id in seen.users
    message: This reservation belongs to another user than the one who was looked up.
  - name: not_cancelled
    actions: *changes
    require: reservation.status != "cancelled"
    message: This reservation has been cancelled.
  - name: bags_charged_rightly
    actions: [book_reservation, update_reservation_baggages]
    require: params.nonfree_baggages == paid_bags
    message: >-
      A {tier} member's party of {party} in {cabin} has {free_bags} free bags,
      so nonfree_baggages must be {paid_bags}.
  - name: change_paid_by_card
    actions: [update_reservation_flights, update_reservation_baggages]
    require: params.payment_id.matches("^(credit_card|gift_card)_")
    message: A change is paid with a credit card or a gift card.
  - name: card_in_profile
    actions: [update_reservation_flights, update_reservation_baggages]
    when: user_id in seen.users
    require: params.payment_id in user.payment_methods
    message: "{params.payment_id} is not in the user's profile."

events:
  user_message:
    steps:
      - when: >-
          data.text.matches(r"(?i)\b(health|sick|ill\b|illness|unwell|medic|injur|weather|storm)")
            && !data.text.matches(r"(?i)(\bnot|n't) (sick|ill|unwell|(for|due to) (health|weather))")
        set: {visit.gave_insured_reason: "true"}
      - when: >-
          data.text.matches(r"(?i)\bcancell?ed[^.?!]*\bflight|\bflight[^.?!]*\bcancel(l?ed|lation)")
        set: {visit.reported_cancellation: "true"}
      - when: data.text.matches(r"(?i)\b(delayed|(a|the|flight) delay|hours? late)")
        set: {visit.reported_delay: "true"}

actions:
  get_user_details:
    lookup: true
    params: airline.v1.GetUser
    result: airline.v1.User
    on_success:
      - set:
          # The result need not repeat its own id.
          seen.users[params.user_id]: result

  get_reservation_details:
    description: Get a reservation.
    lookup: true
    params: airline.v1.ReservationRef
    result: airline.v1.Reservation
    on_success:
      - &keep_reservation
        set:
          seen.reservations[result.reservation_id]: result
      - &keep_routes
        for_each: {flight: result.flights}
        set:
          seen.flights[flight.flight_number].origin: flight.origin
          seen.flights[flight.flight_number].destination: flight.destination

  get_flight_status:
    description: Get the status of a flight on a date.
    lookup: true
    params: airline.v1.Segment
    on_success:
      - set:
          seen.flights[params.flight_number].days[params.date].status: result

  search_direct_flight:
    description: Find direct flights on a date.
    lookup: true
    params: airline.v1.Search
    result: list<airline.v1.Flight>
    on_success:
      - for_each: {flight: result}
        set:
          seen.flights[flight.flight_number].origin: flight.origin
          seen.flights[flight.flight_number].destination: flight.destination
          seen.flights[flight.flight_number].days[params.date].prices: flight.prices

  search_onestop_flight:
    description: Find pairs of connecting flights on a date.
    lookup: true
    params: airline.v1.Search
    result: list<list<airline.v1.Flight>>
    on_success:
      - for_each: {flight: result.flatten()}
        set:
          seen.flights[flight.flight_number].origin: flight.origin
          seen.flights[flight.flight_number].destination: flight.destination
          seen.flights[flight.flight_number].days[flight.date].prices: flight.prices

  list_all_airports:
    description: List the airports and their cities.
    lookup: true

  calculate:
    lookup: true
    params: airline.v1.Calculate

  think:
    lookup: true
    params: airline.v1.Think

  transfer_to_human_agents:
    params: airline.v1.Transfer

  book_reservation:
    params: airline.v1.Book
    # Models copy a flight's price or route into its segment, which does no harm.
    unknown_fields: drop
    result: airline.v1.Reservation
    let:
      user_id: params.user_id
      cabin: params.cabin
      party: size(params.passengers)
      fare: sum(params.flights.map(f, seen.flights[f.flight_number].days[f.date].prices[cabin]))
      fees: 'paid_bags * bag_fee + (params.insurance == "yes" ? party * insurance_fee : 0)'
      price: fare * double(party) + double(fees)
      paid: sum(params.payment_methods.map(p, p.amount))
      sources: >-
        params.payment_methods.map(p, user.payment_methods[?p.payment_id].?source.orValue(""))
    needs:
      - name: fare_seen
        for_each: {f: params.flights}
        require: seen.flights[?f.flight_number].?days[?f.date].?prices[?cabin].hasValue()
        from: [search_direct_flight, search_onestop_flight]
        message: No search has shown the fare of {f.flight_number} on {f.date}.
    guards:
      - name: payment_in_profile
        for_each: {payment: params.payment_methods}
        require: payment.payment_id in user.payment_methods
        message: "{payment.payment_id} is not in the user's profile."
      - name: payment_mix
        for_each: {source: most_payments}
        require: size(sources.filter(s, s == source)) <= most_payments[source]
        message: One booking may use at most {most_payments[source]} of type {source}.
      - name: payment_total
        require: paid == price
        message: >-
          The payments add up to {paid}, but the price is {price}:
          a fare of {fare} for each of {party}, and {fees} for bags and insurance.
    on_success:
      - *keep_reservation
      - *keep_routes
      # The backend reuses ids, and a certificate is gone once any of it is spent.
      - delete: visit.changed_to[result.reservation_id]
      - for_each: {payment: params.payment_methods}
        when: payment.payment_id.startsWith("certificate")
        delete: seen.users[user_id].payment_methods[payment.payment_id]

  update_reservation_flights:
    params: airline.v1.ChangeFlights
    unknown_fields: drop
    result: airline.v1.Reservation
    let:
      user_id: reservation.user_id
      was_seen: params.reservation_id in seen.reservations
      same_flights: >-
        params.flights.map(f, f.flight_number + f.date).sort()
          == reservation.flights.map(f, f.flight_number + f.date).sort()
      departures: params.flights.map(f, seen.flights[f.flight_number].origin)
      arrivals: params.flights.map(f, seen.flights[f.flight_number].destination)
      last_stop: >-
        reservation.flight_type == "round_trip" ? reservation.origin : reservation.destination
    needs:
      - name: flight_seen
        for_each: {f: params.flights}
        require: seen.flights[?f.flight_number].?origin.orValue("") != ""
        from: [search_direct_flight, search_onestop_flight]
        message: No search has shown flight {f.flight_number}.
    guards:
      - name: not_basic_economy
        when: "!same_flights"
        require: booked_cabin != "basic_economy"
        message: The flights of a basic economy reservation cannot be changed, only its cabin.
      - name: same_route
        when: "!same_flights"
        # Each flight leaves from where the one before it lands.
        require: >-
          departures + [last_stop] == [reservation.origin] + arrivals
            && reservation.destination in arrivals
        message: >-
          The trip must stay {reservation.flight_type} from {reservation.origin} to
          {reservation.destination}, but these flights leave {departures} for {arrivals}.
      - name: cabin_change_before_flying
        when: edition == 2 && params.cabin != booked_cabin
        require: "!flown"
        message: The cabin cannot be changed once a flight has been flown.
    on_success:
      - *keep_reservation
      - *keep_routes
      - set:
          visit.changed_to[params.reservation_id]: params.cabin
      - when: "!(params.reservation_id in visit.originals) && was_seen"
        set:
          visit.originals[params.reservation_id]: reservation

  update_reservation_baggages:
    params: airline.v1.ChangeBags
    result: airline.v1.Reservation
    let:
      user_id: reservation.user_id
      cabin: booked_cabin
      party: size(reservation.passengers)
    needs:
      # Bags that are free for a regular member are free for all.
      - name: membership_seen
        when: params.total_baggages > party * allowance.regular[cabin]
        require: user_id in seen.users
        from: [get_user_details]
        message: The bag allowance depends on the membership of {user_id}.
    guards:
      - name: bags_not_removed
        require: params.total_baggages >= reservation.total_baggages
        message: Bags cannot be removed, and the reservation has {reservation.total_baggages}.
    on_success: [*keep_reservation]

  update_reservation_passengers:
    params: airline.v1.ChangePassengers
    unknown_fields: drop
    result: airline.v1.Reservation
    guards:
      - name: same_party_size
        require: size(params.passengers) == size(reservation.passengers)
        message: The number of passengers must stay {size(reservation.passengers)}.
    on_success: [*keep_reservation]

  cancel_reservation:
    summary: Cancel reservation {params.reservation_id}, in {booked_cabin}.
    description: Cancel a whole reservation.
    params: airline.v1.ReservationRef
    result: airline.v1.Reservation
    let:
      free_to_cancel: >-
        now - parse_time(reservation.created_at, zone) <= duration("24h")
          || booked_cabin == "business"
          || "cancelled" in statuses
    guards:
      - name: nothing_flown
        require: "!flown"
        message: Part of this trip has been flown, so only a human agent can help.
      - name: may_cancel
        require: free_to_cancel || reservation.insurance == "yes"
        message: >-
          This {booked_cabin} reservation is uninsured, was booked over 24 hours ago,
          and has no flight that the airline is known to have cancelled.
      # The reason is free text. Where no word of it shows that it is covered, a person reads it.
      - name: reason_is_insured
        when: '!free_to_cancel && reservation.insurance == "yes"'
        require: visit.gave_insured_reason
        else: review
        message: Insurance covers health and weather, and the user has mentioned neither.
    on_success: [*keep_reservation]

  send_certificate:
    summary: Send {params.user_id} a certificate for {params.amount}.
    params: airline.v1.SendCertificate
    let:
      user_id: params.user_id
      eligible: >-
        seen.reservations.map(id, seen.reservations[id]).filter(r, r.user_id == user_id
          && (tier != "regular" || r.insurance == "yes" || r.cabin == "business"))
      # A change replaces the very flight that was cancelled or delayed.
      as_booked: eligible.map(r, visit.originals[?r.reservation_id].orValue(r))
      # Edition 1 has no tool for a flight's status, so the user's word must do.
      cancelled: >-
        as_booked.filter(r, edition == 1 ? visit.reported_cancellation : r.flights.exists(f,
          seen.flights[f.flight_number].days[?f.date].?status.orValue("") == "cancelled"))
      delayed: >-
        as_booked.filter(r, edition == 1 ? visit.reported_delay : r.flights.exists(f,
          seen.flights[f.flight_number].days[?f.date].?status.orValue("") == "delayed"))
      rebooked: delayed.filter(r, r.reservation_id in visit.changed_to || r.status == "cancelled")
      amounts: >-
        cancelled.map(r, 100.0 * double(size(r.passengers)))
          + rebooked.map(r, 50.0 * double(size(r.passengers)))
      new_certificate: extract(result, "certificate_[0-9]+")
    guards:
      - name: compensation_due
        require: params.amount in amounts
        message: >-
          A certificate is 100 a passenger for a cancelled flight, or 50 a passenger for a delayed
          one once its reservation has been changed or cancelled. A regular member in uninsured
          economy gets none. Amounts due on the facts so far: {amounts}.
      - name: first_certificate
        require: session.successes.send_certificate == 0
        else: review
        message: The user has already been sent a certificate.
    on_success:
      - when: new_certificate != ""
        set:
          seen.users[user_id].payment_methods[new_certificate].source: '"certificate"'

display:
  SendCertificate.amount: {currency: USD, decimals: 0}
  send_certificate.amounts: {label: Amounts due, currency: USD, decimals: 0}
