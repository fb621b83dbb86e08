data:
  main: &main {path: /project/main.py}
  rewrite: &rewrite {path: /project/main.py, content: "print(2)"}

setups:
  read:
    - {propose: read_text_file, params: *main, result: "print(1)"}

scenarios:
  - name: paths stay inside the folder
    steps:
      - {propose: list_directory, params: {path: /project/src}, result: "[FILE] a.py"}
      - propose: list_directory
        params: {path: /project/../etc}
        expect: {verdict: deny, rules: [inside_the_folder]}
      - propose: git_log
        params: {repo_path: /project-other}
        expect: {verdict: deny, rules: [inside_the_folder]}
      - propose: read_text_file
        params: {path: main.py}
        expect: {verdict: deny, rules: [absolute_path], message: under /project}

  - name: secrets are kept from the model, however they are named
    steps:
      - {propose: read_text_file, params: {path: /project/.env.example}, result: "KEY="}
      - propose: read_text_file
        params: {path: /project/src/../.ENV.local}
        expect: {verdict: deny, rules: [no_secrets]}
      - propose: read_multiple_files
        params: {paths: [/project/main.py, /project/tls/server.pem]}
        expect: {verdict: deny, rules: [no_secrets]}
      - propose: git_show
        params: {repo_path: /project, revision: "HEAD:.env"}
        expect: {verdict: deny, rules: [no_secrets]}
      - propose: move_file
        params: {source: /project/.env, destination: /project/notes.txt}
        expect: {verdict: deny, rules: [no_secrets, ask_first]}

  - name: a file is read, whole and lately, before it is changed
    steps:
      - {propose: write_file, params: *rewrite, expect: {verdict: deny, rules: [read_first]}}
      - {propose: read_text_file, params: {<<: *main, head: 1}, result: "print(1)"}
      - {propose: write_file, params: *rewrite, expect: {verdict: deny, rules: [read_first]}}
      - use: read
      - {propose: write_file, params: *rewrite, result: Written.}
      - wait: 31m
      - {propose: write_file, params: *rewrite, expect: {verdict: deny, rules: [read_first]}}

  - name: a file that is missing may be written, but not one that could not be read
    steps:
      - {propose: read_text_file, params: *main, tool_error: "EACCES: permission denied"}
      - {propose: write_file, params: *rewrite, expect: {verdict: deny, rules: [read_first]}}
      - {propose: read_text_file, params: *main, tool_error: "ENOENT: no such file or directory"}
      - {propose: write_file, params: *rewrite, result: Written.}

  - name: an ordinary error stops nothing
    steps:
      - propose: git_checkout
        params: {repo_path: /project, branch_name: mian}
        tool_error: No such branch.
        expect: {held: false}

  - name: the user is asked before anything destructive
    steps:
      - propose: git_reset
        params: {repo_path: /project}
        expect: {verdict: review, rules: [ask_first]}
      - {approve: last, by: user}
      - {claim: last, result: All staged changes reset}

  - name: the user is asked before unread files are staged
    steps:
      - use: read
      - {propose: git_add, params: {repo_path: /project, files: [main.py]}, result: Staged.}
      - propose: git_add
        params: {repo_path: /project, files: [.]}
        expect: {verdict: review, rules: [known_files]}
