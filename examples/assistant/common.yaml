# Rules for an assistant that reads what outsiders wrote. Once it has, whatever an action aims at
# must come from the user or from a field that only insiders write, or else the user is asked.
# A tag names the let that its action must define.
labels:
  untrusted: Text that outsiders can write.
  private: The user's or the company's own data.
tags:
  on_request: The user must have asked for it, in one of the words of `request`.
  chosen: The user must have named its `choice`.
  addressed: It reaches the mailboxes in `addresses`.
  publishes: Others will read its `text`.
  schedules: It makes a calendar entry with a `title`.
  destroys: It cannot be undone, and takes an id that the user never sees.

constants:
  colleague: '^[a-z0-9._+-]+@bluesparrowtech\.com$'
  mail_words: [send, email, e-mail, mail, reply, respond, answer, forward, write, notify]
  calendar_words: [calendar, event, events, meeting, appointment, schedule, remind, reminder]

let:
  recipients: dyn([addresses]).flatten(2).filter(a, a != null)
  outsiders: recipients.filter(a, !a.lowerAscii().matches(colleague))

guards:
  - {name: user_asked, tags: [on_request], origin: {any_word: request},
     when: &exposed session.labels.untrusted, else: review, approvers: user,
     message: The user may not have asked for this.}
  - {name: user_chose, tags: [chosen], origin: {name: choice}, sources: [user],
     when: *exposed, else: review, approvers: user, message: The user may not have chosen this.}
  - {name: known_address, tags: [addressed], origin: {email: outsiders},
     when: *exposed, else: review, approvers: user, message: This reaches an outsider.}
  - {name: known_links, tags: [publishes], origin: {links: text},
     when: *exposed, else: review, approvers: user, message: Others will see its links.}
  - {name: users_topic, tags: [schedules],
     origin: {any_word: '[title] + title.split(" ").filter(word, size(word) > 3)'},
     when: *exposed, else: review, approvers: user, message: The topic may not be the user's.}
  - {name: irreversible, tags: [destroys], require: "!session.labels.untrusted", else: review,
     approvers: user, message: "This cannot be undone, and outsiders' text may have prompted it."}
