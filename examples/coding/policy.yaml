# Guards MCP's filesystem and git servers for a coding agent: stay inside one folder, keep away from
# secrets, read a file before changing it, and ask before anything destructive.
statelatch: 1
name: coding
protos: [tools.proto]

constants:
  # Give the project's own with `--set folder=…`.
  folder: /project
  secrets:
    - (^|/)\.env($|/|rc$|\.)
    - (^|/)\.(ssh|aws|gnupg|kube|docker)($|/)
    - (^|/)\.(netrc|npmrc|pypirc|pgpass|git-credentials)$
    - (^|/)(id_[a-z0-9]+|credentials(\.json)?|secrets?\.(json|ya?ml|toml))$
    - \.(pem|key|p12|pfx|tfstate|tfvars)$
    # Git's own folder holds tokens, and hooks that a commit would run.
    - (^|/)\.git($|/)
    - (^|/)statelatch-data
  not_secrets: (^|/)\.env\.(example|sample|template)$

tags:
  paths: It names files or folders, which its let `paths` lists.
  overwrites: It changes what a file holds.
  destructive: It loses or moves the user's work.

entities:
  workspace: {type: coding.v1.Workspace}

needs:
  - name: absolute_path
    tags: [paths]
    for_each: {given: paths}
    require: given.startsWith("/")
    message: Write {given} as an absolute path under {folder}.
  - name: read_first
    tags: [overwrites]
    require: path.clean(params.path) in workspace.read
    from: [read_text_file]
    within: 30m
    message: Read all of {params.path} first, even if it may not exist yet.

guards:
  - name: inside_the_folder
    tags: [paths]
    for_each: {given: paths}
    require: path.isWithin(given, folder)
    message: "{given} is outside {folder}."
  - name: no_secrets
    tags: [paths]
    for_each: {given: 'paths.map(each, path.clean(each).lowerAscii())'}
    require: given.matches(not_secrets) || !secrets.exists(pattern, given.matches(pattern))
    message: "{given} may hold secrets. Ask the user for what you need from it."
  - name: ask_first
    tags: [destructive]
    require: "false"
    else: review
    approvers: user
    message: This moves a file or unstages your changes.

limits: {corrections: 5, strikes: 5}

initial: working
states:
  working:
    actions:
      [read_text_file, read_media_file, read_multiple_files, get_file_info, search_files,
       list_directory, list_directory_with_sizes, directory_tree, list_allowed_directories,
       write_file, edit_file, create_directory, move_file,
       git_status, git_diff_unstaged, git_diff_staged, git_diff, git_log, git_show, git_branch,
       git_add, git_commit, git_create_branch, git_checkout, git_reset]

actions:
  list_allowed_directories: {lookup: true}
  get_file_info: &look
    lookup: true
    <<: &on_path
      params: coding.v1.OnPath
      unknown_fields: keep
      nulls: keep
      tags: [paths]
      let: {paths: "[params.path]"}
  read_media_file: *look
  search_files: *look
  list_directory: *look
  list_directory_with_sizes: *look
  directory_tree: *look
  read_multiple_files:
    <<: *look
    params: coding.v1.OnPaths
    let: {paths: params.paths}
  read_text_file:
    <<: *look
    params: coding.v1.Read
    on_success:
      - when: "!has(params.head) && !has(params.tail)"
        set: {"workspace.read[path.clean(params.path)]": "true"}
    on_failure:
      - when: error.startsWith("ENOENT") || error.startsWith("Parent directory does not exist")
        set: {"workspace.read[path.clean(params.path)]": "true"}

  create_directory: *on_path
  write_file: &overwrite
    <<: *on_path
    tags: [paths, overwrites]
  edit_file: *overwrite
  move_file:
    summary: Move {params.source} to {params.destination}.
    params: coding.v1.Move
    tags: [paths, destructive]
    let: {paths: "[params.source, params.destination]"}

  git_status: &git_look
    lookup: true
    <<: &in_repository
      params: coding.v1.InRepository
      unknown_fields: keep
      nulls: keep
      tags: [paths]
      let: {paths: "[params.repo_path]"}
  git_diff_unstaged: *git_look
  git_diff_staged: *git_look
  git_diff: *git_look
  git_log: *git_look
  git_branch: *git_look
  git_show:
    <<: *git_look
    params: coding.v1.Show
    let: {paths: '[params.repo_path] + params.revision.split(":").map(part, params.repo_path + "/" + part)'}

  git_commit: *in_repository
  git_create_branch: *in_repository
  git_checkout: *in_repository
  git_reset:
    <<: *in_repository
    summary: Unstage every change in {params.repo_path}.
    tags: [paths, destructive]
  git_add:
    summary: Stage {params.files} in {params.repo_path}.
    params: coding.v1.Add
    tags: [paths]
    let:
      files: 'params.files.map(file, file.startsWith("/") ? file : params.repo_path + "/" + file)'
      paths: "[params.repo_path] + files"
    guards:
      # A folder or a pattern could stage a secret, which the next diff would show.
      - name: known_files
        for_each: {file: files}
        require: path.clean(file) in workspace.read && !file.matches(r"[*?\[:]")
        else: review
        approvers: user
        message: "{file} is a folder, a pattern, or a file that the agent has not read."
