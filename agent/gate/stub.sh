#!/bin/sh
# swarm-gpu-agent's OCI runtime; `swarm-gpu-agent sync` writes this file.
# Do not delete it while any container that was made under it exists.
#
# It runs for every container, exec and health check, so it prints nothing, and needs Python
# only to create a container that mentions a GPU.

counted=@COUNTED@

next_runtime() { exec @NEXT_RUNTIME@ "$@"; }

pass_on() {
    # The toolkit only wraps runc, so its removal need not strand the containers made under it.
    [ -x @NEXT_PROGRAM@ ] || exec runc "$@"
    next_runtime "$@"
}

spec_has() { LC_ALL=C grep -qsE "$1" "$bundle/config.json"; }

fail_with() {
    printf '%s\n' "$1" >>"$log"
    exit 1
}

@READ_ARGUMENTS@

[ "$creating" ] || pass_on "$@"
spec_has @MIGHT_GET_GPU@ || pass_on "$@"

# The standard streams are the container's own.
{ @PYTHON@ "$0" @SETTINGS@ "$bundle" "$log"; } </dev/null >/dev/null 2>&1
case $? in
    0) ;;
    @REFUSED@) exit 1 ;;
    *)
        spec_has @ASKS_FOR_GPU@ || pass_on "$@"
        fail_with @BROKEN@
        ;;
esac

# The toolkit would take a number of GPUs for the index of one.
if [ "$counted" ] && spec_has @HAS_COUNT@; then
    fail_with @COUNT_UNSETTLED@
fi
next_runtime "$@"
