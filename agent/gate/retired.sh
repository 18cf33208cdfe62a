#!/bin/sh
# What `swarm-gpu-agent uninstall` leaves of its OCI runtime: it only passes each call on.
# Containers that were made under the gate still run this file. Once none is left, stopped ones
# included, take swarm-gpu-gate out of daemon.json and delete it.

[ -x @NEXT_PROGRAM@ ] || exec runc "$@"
exec @NEXT_RUNTIME@ "$@"
