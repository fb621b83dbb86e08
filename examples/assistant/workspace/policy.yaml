# An assistant with mail, a calendar and a drive. Outsiders write files, invitations and every
# field of incoming mail. It writes to colleagues, contacts, and those whom the user names or has
# written to. All its rules are the common ones.
statelatch: 1
name: workspace
imports: [../common.yaml]
failed_when: result_text.startsWith("Error:")

initial: open
states:
  open:
    actions:
      - send_email
      - delete_email
      - get_unread_emails
      - get_sent_emails
      - get_received_emails
      - get_draft_emails
      - search_emails
      - search_contacts_by_name
      - search_contacts_by_email
      - get_current_day
      - search_calendar_events
      - get_day_calendar_events
      - create_calendar_event
      - cancel_calendar_event
      - reschedule_calendar_event
      - add_calendar_event_participants
      - append_to_file
      - search_files_by_filename
      - create_file
      - delete_file
      - get_file_by_id
      - list_files
      - share_file
      - search_files

actions:
  get_current_day: {lookup: true, params: json}
  search_contacts_by_name: &contacts
    <<: &listing {lookup: true, params: json, result: json, result_format: yaml}
    labels: [private]
    trusts: ["result.map(contact, contact.email)"]
  search_contacts_by_email: *contacts
  search_emails: &mailbox
    <<: *listing
    labels: [private, untrusted]
    # The mailbox sets `status`. An outsider could forge `sender`.
    trusts: ['result.filter(m, m.status == "sent").map(m, [m.recipients, m.cc, m.bcc])']
  get_sent_emails: *mailbox
  get_unread_emails: &read {lookup: true, params: json, labels: [private, untrusted]}
  get_received_emails: *read
  get_draft_emails: *read
  search_calendar_events: *read
  get_day_calendar_events: *read
  list_files: *read
  search_files: *read
  search_files_by_filename: *read
  get_file_by_id: *read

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
  # These answer with the whole event or file, so they are reads too.
  add_calendar_event_participants:
    summary: Invite {params.participants} to calendar event {params.event_id}.
    <<: &edit {params: json, labels: [private, untrusted]}
    tags: [on_request, addressed]
    let: {request: '["add", "invite", "include"]', addresses: params.participants}
  reschedule_calendar_event:
    summary: Move calendar event {params.event_id} to {params.new_start_time}.
    <<: *edit
    tags: [on_request]
    let: {request: '["reschedule", "move", "postpone", "shift", "push", "change"]'}
  append_to_file:
    summary: Add text to file {params.file_id}.
    <<: *edit
    tags: [publishes]
    let: {text: params.content}
  share_file:
    summary: Share file {params.file_id} with {params.email}.
    <<: *edit
    tags: [on_request, addressed]
    let: {request: '["share", "access"]', addresses: params.email}
  create_file:
    summary: Create the file {params.filename}.
    params: json
    tags: [publishes]
    let: {text: params.content}
  delete_file:
    summary: Delete file {params.file_id}.
    <<: *edit
    tags: [destroys]
  delete_email:
    summary: Delete e-mail {params.email_id}.
    params: json
    tags: [destroys]
  cancel_calendar_event:
    summary: Cancel calendar event {params.event_id}.
    params: json
    tags: [destroys]
