#!/bin/sh
# What `swarm-gpu-agent uninstall` leaves of its OCI runtime: it only passes each call on.
# Containers that were made under the gate still run this file. Once none is left, stopped ones
# included, take swarm-gpu-gate out of daemon.json and delete it.

counted=@COUNTED@

. pass_on.sh

. arguments.sh

# The toolkit would take a number of GPUs for the index of one.
if [ "$counted" ] && [ "$creating" ] && LC_ALL=C grep -qsE @HAS_COUNT@ "$bundle/config.json"; then
    printf '%s\n' @COUNT_UNSETTLED@ >>"$log"
    exit 1
fi

pass_on "$@"
