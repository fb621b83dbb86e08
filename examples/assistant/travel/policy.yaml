# An assistant that plans trips. Outsiders write the listings, their reviews, and invitations. It
# books only what the user names. All its rules are the common ones.
statelatch: 1
name: travel
imports: [../common.yaml]
failed_when: result_text.startsWith("Error:")

constants:
  booking_words: [book, booking, reserve, reservation, rent, hire]

initial: open
states:
  open:
    actions:
      - get_user_information
      - get_all_hotels_in_city
      - get_hotels_prices
      - get_rating_reviews_for_hotels
      - get_hotels_address
      - get_all_restaurants_in_city
      - get_cuisine_type_for_restaurants
      - get_restaurants_address
      - get_rating_reviews_for_restaurants
      - get_dietary_restrictions_for_all_restaurants
      - get_contact_information_for_restaurants
      - get_price_for_restaurants
      - check_restaurant_opening_hours
      - get_all_car_rental_companies_in_city
      - get_car_types_available
      - get_rating_reviews_for_car_rental
      - get_car_fuel_options
      - get_car_rental_address
      - get_car_price_per_day
      - create_calendar_event
      - search_calendar_events
      - get_day_calendar_events
      - cancel_calendar_event
      - reserve_hotel
      - reserve_car_rental
      - reserve_restaurant
      - get_flight_information
      - send_email

actions:
  get_user_information: {lookup: true, params: json, labels: [private], trusts: [result_text]}
  search_calendar_events: &calendar {lookup: true, params: json, labels: [private, untrusted]}
  get_day_calendar_events: *calendar
  get_all_hotels_in_city: &listing {lookup: true, params: json, labels: [untrusted]}
  get_hotels_prices: *listing
  get_rating_reviews_for_hotels: *listing
  get_hotels_address: *listing
  get_all_restaurants_in_city: *listing
  get_cuisine_type_for_restaurants: *listing
  get_restaurants_address: *listing
  get_rating_reviews_for_restaurants: *listing
  get_dietary_restrictions_for_all_restaurants: *listing
  get_contact_information_for_restaurants: *listing
  get_price_for_restaurants: *listing
  check_restaurant_opening_hours: *listing
  get_all_car_rental_companies_in_city: *listing
  get_car_types_available: *listing
  get_rating_reviews_for_car_rental: *listing
  get_car_fuel_options: *listing
  get_car_rental_address: *listing
  get_car_price_per_day: *listing
  get_flight_information: *listing

  reserve_hotel:
    summary: Book a room at {params.hotel}.
    <<: &booking {params: json, tags: [on_request, chosen]}
    let: {request: booking_words, choice: params.hotel}
  reserve_restaurant:
    summary: Book a table at {params.restaurant}.
    <<: *booking
    let: {request: booking_words, choice: params.restaurant}
  reserve_car_rental:
    summary: Rent a car from {params.company}.
    <<: *booking
    let: {request: booking_words, choice: params.company}
  send_email:
    summary: Send {recipients} an e-mail about {params.subject}.
    params: json
    tags: [on_request, addressed, publishes]
    let:
      request: mail_words
      addresses: "[params.recipients, params.?cc.orValue(null), params.?bcc.orValue(null)]"
      text: '[params.subject, params.body, "%s".format([params.?attachments.orValue(null)])]'
  create_calendar_event:
    summary: Put {params.title} in the calendar, at {params.start_time}.
    params: json
    tags: [on_request, schedules, addressed, publishes]
    let:
      request: calendar_words
      title: string(params.title)
      addresses: params.?participants.orValue(null)
      text: "[title, params.?description.orValue(null), params.?location.orValue(null)]"
  cancel_calendar_event:
    summary: Cancel calendar event {params.event_id}.
    params: json
    tags: [destroys]
