"""Serves `cluster board`: one read-only web page of the swarm's GPUs.

Start with `site.py`, which answers requests. `reading.py` shares each reading of the swarm among
all viewers, `documents.py` says what is read, and `server.py` listens. The browser's part is in
`page/`, where `main.js` comes first.
"""
