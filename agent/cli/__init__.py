"""Defines the commands. Each is thin, and imports what it needs only when it runs.

Options are in `main.py`, `cluster.py`, `scheduling.py` and `stack.py`; `docker_plugin.py` offers
those of the last three as `docker gpu`. `configs.py` chooses the config. A command's body is in the
file of its name, such as `sync.py` or `cluster_status.py`, except:
- `cluster why` and `cluster place` are in `why.py` and `place.py`;
- `history` is in `usage.py`, and `cluster history` in `cluster_usage.py`;
- `pause`, `resume`, `reset`, `cordon` and `uncordon` are in `maintenance.py`;
- `snapshot` is in `own_scan.py`, and `status --watch` in `watch.py`, which draws with `live.py`.
"""
