- id: hipkiln-dispatch
  name: dispatch/ is current
  description: Generates dispatch/, and fails if that changes a file or leaves one that git does not track. It needs no compiler.
  # pre-commit notices changes to tracked files only, and a new arch brings a new one.
  entry: >-
    sh -c 'doit "$@" dispatch && ! git ls-files --others --exclude-standard ":(glob)**/dispatch/_*.py"
    | sed "s/^/to be added: /" | grep .' hook
  language: python
  pass_filenames: false
  always_run: true  # a generator may read any file
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0

- id: hipkiln-gate
  name: the kernels pass the gate
  description: Builds and checks every kernel. `args` replaces the task, as in [gate:gfx1201].
  entry: doit
  args: [gate]
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-push, manual]
  minimum_pre_commit_version: 3.2.0
