"""Shows and steers the whole swarm: the `cluster` commands, withholding, and waiting tasks.

`swarm.py` reads a manager and `agents.py` asks the nodes, both into `records.py`. Then start at:
- `cluster status`: `rules/overview.py`, `document.py`, `screen.py`.
- `cluster why`: `rules/why.py`. `cluster usage` and `history`: `rules/usage.py`.
- `cluster place`: `rules/places.py`, and for `--apply`, `rules/move.py` and `mover.py`.
- Withholding faulty and cordoned GPUs: `withholder.py`, `rules/withhold.py`, `placeholders.py`.
- Asking a manager whether a task would be retried: `inquirer.py`, `fates.py`, `rules/fate.py`.
- The leader's findings: `swarm_watch.py`, `rules/finished_jobs.py`, `rules/double_bookings.py`,
  `rules/unsafe_counts.py`.
- TLS: `client.py`, `credentials.py`, `relay.py` for the docker group, and `rules/permissions.py`.
- `cluster doctor`: `doctor.py`. Prometheus's list of nodes: `scrape_targets.py`.
"""
