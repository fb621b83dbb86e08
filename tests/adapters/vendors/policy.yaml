statelatch: 1
name: post
protos: [post.proto]

entities:
  office: {type: post.Office}

initial: closed
states:
  closed: {actions: [unlock]}
  open: {actions: [find, pick, ship, amend, declare, leave]}
  gone: {final: true}

actions:
  unlock: {on_success: [{goto: open}]}
  leave: {on_success: [{goto: gone}]}
  find:
    lookup: true
    result: list<post.Locker>
    on_success:
      - for_each: {locker: result}
        set: {"office.free[locker.number]": locker}
  pick: {params: post.Locker, choices: {number: office.free}}
  ship:
    params: post.Parcel
    guards: [{name: small, require: params.size != 9, else: review}]
  # As `statelatch init` writes an action: a null reaches the tool.
  amend: {params: post.Parcel, nulls: keep}
  declare: {params: post.Declaration, nulls: keep}
