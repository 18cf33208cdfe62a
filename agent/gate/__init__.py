"""The OCI runtime. It starts once for each GPU container, so it imports as little as it can."""

REFUSED = 3  # the exit code that tells the stub that the reason is already in the log
