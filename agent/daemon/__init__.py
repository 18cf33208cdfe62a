"""Runs the daemon: a scanner thread, a loop that only judges, and a worker thread for each part.

Start with `main.py`, which puts them together and lists the parts (see `agent/part.py`).
- Reading the node: `scanner.py`, woken by `wakeups.py`. It uses `nvml_watch.py` to pace NVML,
  `status_scan.py` to answer `status`, and `failure_log.py` to count failed starts.
- Judging: `loop.py`.
- Running a part: `worker.py`. `guard.py` makes a finding of an exception or a hang.
- The parts that are kept here: `event_log.py`, `state_saver.py` and `server.py`.
- HTTP: `server.py` opens the sockets, `connections.py` bounds them, `routes.py` admits a request,
  and `documents.py` answers it.
"""
