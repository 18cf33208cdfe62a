"""Describes the node: the `status` document, its screens, its socket, and the metrics.

- The document: `records.py` defines it. `describe.py` gathers its contents, `document.py` builds
  it, and `remarks.py` words its last lines.
- The screens: `screen.py` and `tables.py`, and `live_screen.py` for `--watch`.
- The socket: `status_socket.py` has the protocol and the client, and `server.py` the daemon's end.
- Prometheus: `metrics.py`.
- The `snapshot` command: `snapshot.py` removes what may be secret.
"""
