"""Fills a snapshot, for the daemon and for commands alike.

It changes nothing on the node. Start with `observer.py`, which joins the sources: `containers.py`
(Docker and device cgroups), `gpu_users.py` (NVML's PIDs), `setup_watch.py` (dockerd's and the
toolkit's settings) and `stored_state.py` (state files and the kernel log). Commands scan through
`scan.py`.
"""
