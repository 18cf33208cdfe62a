#!/bin/sh
# swarm-gpu-agent's OCI runtime; `swarm-gpu-agent sync` writes this file.
# Do not delete it while any container that was made under it exists.
#
# It runs for every container, exec and health check, so it prints nothing, and needs Python
# only to create a container that mentions a GPU.

counted=@COUNTED@

. pass_on.sh

spec_has() { LC_ALL=C grep -qsE "$1" "$bundle/config.json"; }

fail_with() {
    printf '%s\n' "$1" >>"$log"
    exit 1
}

. fallback.sh

. arguments.sh

[ "$creating" ] || pass_on "$@"
spec_has @MIGHT_GET_GPU@ || pass_on "$@"

# The standard streams are the container's own.
{ @PYTHON@ "$0" @SETTINGS@ "$bundle" "$log"; } </dev/null >/dev/null 2>&1
case $? in
    0) ;;
    @REFUSED@) exit 1 ;;
    *)
        { touch @FAILURE_FILE@; logger -p daemon.err @COMPLAINT@; } </dev/null >/dev/null 2>&1
        spec_has @ASKS_FOR_GPU@ || pass_on "$@"
        give_swarms_pick </dev/null >/dev/null 2>&1 || fail_with @BROKEN@
        ;;
esac

# The toolkit would take a number of GPUs for the index of one.
if [ "$counted" ] && spec_has @HAS_COUNT@; then
    fail_with @COUNT_UNSETTLED@
fi
# Unlike pass_on, this fails without the toolkit: the container would lack its GPUs.
[ ! -e "$bundle/"@CLAIM_FILE@ ] || exec @NEXT_RUNTIME@ "$@"
pass_on "$@"
