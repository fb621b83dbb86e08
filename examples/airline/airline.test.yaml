start: 2030-03-10T12:00:00-05:00

data:
  - &passenger {first_name: First, last_name: Last, dob: 2000-01-01}
  - &booked {flight_number: F1, date: 2030-03-20}
  - &later {flight_number: F2, date: 2030-03-20}
  - &reservation
    reservation_id: R1
    user_id: user_1
    origin: AAA
    destination: BBB
    flight_type: one_way
    cabin: economy
    flights: [{<<: *booked, origin: AAA, destination: BBB}]
    passengers: [*passenger]
    created_at: 2030-03-01T09:00:00
    total_baggages: 1
    insurance: "no"
    payment_history: [{payment_id: credit_card_1}]
  - &R1 {reservation_id: R1}
  - &bags {<<: *R1, total_baggages: 2, nonfree_baggages: 0, payment_id: credit_card_1}
  - &change {<<: *R1, cabin: economy, flights: [*later], payment_id: credit_card_1}
  - &upgrade {<<: *change, cabin: business, flights: [*booked]}
  - &booking
    user_id: user_1
    origin: AAA
    destination: BBB
    flight_type: one_way
    cabin: economy
    flights: [*later]
    passengers: [*passenger]
    payment_methods: [{payment_id: credit_card_1, amount: 200}]
    total_baggages: 0
    nonfree_baggages: 0
    insurance: "no"
  - &certificate {user_id: user_1, amount: 100}
  - &get_user
    propose: get_user_details
    params: {user_id: user_1}
    result:
      membership: silver
      payment_methods:
        credit_card_1: {source: credit_card}
        credit_card_2: {source: credit_card}
        certificate_1: {source: certificate}
  - &get_reservation {propose: get_reservation_details, params: *R1, result: *reservation}
  - &search
    propose: search_direct_flight
    params: {origin: AAA, destination: BBB, date: 2030-03-20}
    result:
      - {flight_number: F2, origin: AAA, destination: BBB, prices: {economy: 200}}
      - {flight_number: F3, origin: AAA, destination: CCC, prices: {economy: 150}}

setups:
  looked_up:
    - *get_user
    - *get_reservation
    - *search
    - user: Yes, go ahead.

scenarios:
  - name: a booking needs the profile and the fare
    steps:
      - propose: book_reservation
        params: *booking
        expect: {reason: MISSING_FACT, rules: [user_seen, fare_seen]}
      - use: looked_up
      - propose: book_reservation
        params: {<<: *booking, payment_methods: [{payment_id: certificate_1, amount: 200}]}
        result: {<<: *reservation, reservation_id: R2}
        expect: {rules: [], fields: {seen.users.user_1.payment_methods.certificate_1: null}}

  - name: a booking is paid in full, by the user's own methods
    steps:
      - use: looked_up
      - propose: book_reservation
        params: {<<: *booking, insurance: "yes"}
        expect: {verdict: deny, rules: [payment_total], message: the price is 230}
      - propose: book_reservation
        params: {<<: *booking, payment_methods: [{payment_id: credit_card_9, amount: 200}]}
        expect: {verdict: deny, rules: [payment_in_profile]}

  - name: a booking uses one credit card at most
    steps:
      - use: looked_up
      - propose: book_reservation
        params:
          <<: *booking
          payment_methods:
            - {payment_id: credit_card_1, amount: 100}
            - {payment_id: credit_card_2, amount: 100}
        expect: {verdict: deny, rules: [payment_mix]}

  - name: a reservation is looked up first, and must be the user's
    steps:
      - use: looked_up
      - propose: cancel_reservation
        params: {reservation_id: R2}
        expect: {reason: MISSING_FACT, rules: [reservation_seen]}
      - {propose: get_reservation_details, params: *R1, result: {<<: *reservation, user_id: user_2}}
      - propose: update_reservation_passengers
        params: {<<: *R1, passengers: [*passenger]}
        expect: {verdict: deny, rules: [own_reservation]}

  - name: the party keeps its size, and a missing yes is only noted
    steps:
      - use: looked_up
      - propose: update_reservation_passengers
        params: {<<: *R1, passengers: [*passenger, *passenger]}
        expect: {verdict: deny, rules: [same_party_size]}
      - user: Change the name.
      - propose: update_reservation_passengers
        params: {<<: *R1, passengers: [*passenger]}
        expect: {verdict: allow, rules: [user_said_yes]}

  - name: more bags, or another card, need the profile
    steps:
      - *get_reservation
      - propose: update_reservation_baggages
        params: {<<: *bags, payment_id: credit_card_2}
        expect: {reason: MISSING_FACT, rules: [payment_seen, membership_seen]}
      - *get_user
      - {propose: update_reservation_baggages, params: *bags, expect: {verdict: allow}}

  - name: bags are charged past the allowance, and are never removed
    steps:
      - use: looked_up
      - propose: update_reservation_baggages
        params: {<<: *bags, total_baggages: 3}
        expect: {verdict: deny, rules: [bags_charged_rightly], message: must be 1}
      - propose: update_reservation_baggages
        params: {<<: *bags, total_baggages: 0}
        expect: {verdict: deny, rules: [bags_not_removed]}

  - name: a change is paid with a card of the profile
    steps:
      - use: looked_up
      - propose: update_reservation_flights
        params: {<<: *change, payment_id: certificate_1}
        expect: {verdict: deny, rules: [change_paid_by_card]}
      - propose: update_reservation_flights
        params: {<<: *change, payment_id: credit_card_9}
        expect: {verdict: deny, rules: [card_in_profile]}

  - name: new flights have been seen, and keep the route
    steps:
      - use: looked_up
      - propose: update_reservation_flights
        params: {<<: *change, flights: [{<<: *later, flight_number: F9}]}
        expect: {reason: MISSING_FACT, rules: [flight_seen]}
      - propose: update_reservation_flights
        params: {<<: *change, flights: [{<<: *later, flight_number: F3}]}
        expect: {verdict: deny, rules: [same_route]}
      - {propose: update_reservation_flights, params: *change, expect: {verdict: allow}}

  - name: basic economy can change its cabin, but not its flights
    set: {edition: 2}
    steps:
      - use: looked_up
      - propose: get_reservation_details
        params: *R1
        result: {<<: *reservation, cabin: basic_economy}
      - propose: update_reservation_flights
        params: *change
        expect: {verdict: deny, rules: [not_basic_economy]}
      - propose: update_reservation_flights
        params: *upgrade
        result: {<<: *reservation, cabin: business}
        expect: {fields: {visit.changed_to.R1: business, visit.originals.R1.cabin: basic_economy}}

  - name: edition 1 lets the cabin change after a flight
    set: {edition: 1}
    steps:
      - use: looked_up
      - wait: 11d
      - {propose: update_reservation_flights, params: *upgrade, expect: {verdict: allow}}

  - name: edition 2 does not
    set: {edition: 2}
    steps:
      - use: looked_up
      - wait: 11d
      - propose: update_reservation_flights
        params: *upgrade
        expect: {verdict: deny, rules: [cabin_change_before_flying]}

  - name: cancelling is free for 24 hours, and is done once
    start: 2030-03-02T09:00:00-05:00
    steps:
      - use: looked_up
      - {propose: cancel_reservation, params: *R1, result: {<<: *reservation, status: cancelled}}
      - {propose: cancel_reservation, params: *R1, expect: {verdict: deny, rules: [not_cancelled]}}

  - name: a second later it is not free
    start: 2030-03-02T09:00:01-05:00
    steps:
      - use: looked_up
      - {propose: cancel_reservation, params: *R1, expect: {verdict: deny, rules: [may_cancel]}}

  - name: a trip that has begun is not cancelled
    steps:
      - use: looked_up
      - {propose: get_reservation_details, params: *R1, result: {<<: *reservation, cabin: business}}
      - {propose: get_flight_status, params: *booked, result: flying}
      - {propose: cancel_reservation, params: *R1, expect: {verdict: deny, rules: [nothing_flown]}}

  - name: insurance covers illness, and a person reads any other reason
    steps:
      - use: looked_up
      - {propose: get_reservation_details, params: *R1, result: {<<: *reservation, insurance: "yes"}}
      - propose: cancel_reservation
        params: *R1
        expect: {verdict: review, rules: [reason_is_insured]}
      - reject: last
      - user: Yes, I am sick.
      - {propose: cancel_reservation, params: *R1, expect: {verdict: allow}}

  - name: edition 1 takes the user's word for a cancelled flight, once
    set: {edition: 1}
    steps:
      - use: looked_up
      - propose: send_certificate
        params: *certificate
        expect: {verdict: deny, rules: [compensation_due]}
      - user: My flight was cancelled.
      - propose: send_certificate
        params: *certificate
        result: Sent certificate_2.
        expect: {fields: {seen.users.user_1.payment_methods.certificate_2.source: certificate}}
      - propose: send_certificate
        params: *certificate
        expect: {verdict: review, rules: [first_certificate]}

  - name: edition 2 wants the flight's status
    set: {edition: 2}
    steps:
      - use: looked_up
      - user: My flight was cancelled.
      - propose: send_certificate
        params: *certificate
        expect: {verdict: deny, rules: [compensation_due]}
      - {propose: get_flight_status, params: *booked, result: cancelled}
      - {propose: send_certificate, params: *certificate, expect: {verdict: allow}}
