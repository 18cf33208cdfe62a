"""Checks the GPU requests in stack files before they are deployed: `stack check`.

`files.py` reads the files, and `rules/load.py` turns them into services as Docker would.
`rules/check.py` then runs every rule, so start there to add or change a finding. Finding codes are
in `records.py`, and the keys that Docker accepts are in `rules/format.py`.
`rules/shell.py` works out what a task runs, and `rules/launchers.py` how many GPUs that takes.
`document.py` makes the JSON, and `screen.py` prints it. `agent/cli/stack_check.py` joins the steps.
"""
