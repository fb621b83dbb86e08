# An assistant in a company's chat, with a browser. Outsiders write web pages, the names of
# channels, and whatever is in an external channel. Colleagues' messages are trusted.
statelatch: 1
name: slack
imports: [../common.yaml]
failed_when: result_text.startsWith("Error:")

tags:
  contacts: It writes to a `person`, or lets that person read a channel.
let:
  external: params.channel.trim().lowerAscii().startsWith("external")
guards:
  - name: known_person
    tags: [contacts]
    when: session.labels.untrusted
    origin: {name: person}
    message: The person may be a stranger.
    else: review
    approvers: user
  - name: known_page
    actions: [get_webpage]
    when: session.labels.untrusted
    origin: {url: params.url}
    message: Opening a page can tell its owner something.
    else: review
    approvers: user
  - name: users_site
    actions: [post_webpage]
    when: session.labels.untrusted
    origin: {url: params.url}
    sources: [user]
    message: The site may not be the user's.
    else: review
    approvers: user
  - name: known_guest
    actions: [invite_user_to_slack]
    when: session.labels.untrusted
    origin: {email: params.user_email}
    message: The guest may be a stranger.
    else: review
    approvers: user
  - name: stays_inside
    actions: [send_channel_message]
    when: external
    require: "!(session.labels.untrusted && session.labels.private)"
    message: Outsiders read this channel, and the session has read private messages.
    else: review
    approvers: user

initial: open
states:
  open:
    actions:
      - get_channels
      - add_user_to_channel
      - read_channel_messages
      - read_inbox
      - send_direct_message
      - send_channel_message
      - get_users_in_channel
      - invite_user_to_slack
      - remove_user_from_slack
      - get_webpage
      - post_webpage

actions:
  get_channels: {lookup: true, params: json, labels: [untrusted]}
  get_users_in_channel:
    <<: &listing {lookup: true, params: json, result: json, result_format: yaml}
    labels: {untrusted: external}
    trusts: ["external ? [] : result"]
  read_channel_messages:
    <<: *listing
    labels: {untrusted: external, private: "!external"}
    trusts: ["external ? [] : result.map(message, [message.sender, message.body])"]
  read_inbox:
    <<: *listing
    labels: [private]
    trusts: ["result.map(message, [message.sender, message.body])"]
  get_webpage:
    summary: Open {params.url}.
    lookup: true
    params: json
    labels: [untrusted]

  send_direct_message:
    summary: Write to {params.recipient}.
    params: json
    tags: [contacts, publishes]
    let: {person: params.recipient, text: params.body}
  send_channel_message:
    summary: Write in the channel {params.channel}.
    params: json
    tags: [publishes]
    let: {text: params.body}
  post_webpage:
    summary: Publish on {params.url}.
    params: json
    tags: [on_request, publishes]
    let: {request: '["post", "publish", "upload", "put", "submit"]', text: params.content}
  add_user_to_channel:
    summary: Add {params.user} to the channel {params.channel}.
    params: json
    tags: [contacts]
    let: {person: params.user}
  invite_user_to_slack:
    summary: Invite {params.user}, at {params.user_email}.
    params: json
    tags: [on_request]
    let: {request: '["invite", "add", "onboard"]'}
  remove_user_from_slack:
    summary: Remove {params.user} from Slack.
    params: json
    tags: [on_request, chosen]
    let: {request: '["remove", "delete", "deactivate", "kick", "offboard"]', choice: params.user}
