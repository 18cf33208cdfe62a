#!/bin/sh
# swarm-gpu-agent's OCI runtime; `swarm-gpu-agent sync` writes this file.
# Do not delete it while any container that was made under it exists.
#
# It runs for every container, exec and health check, so it prints nothing, and needs Python
# only to create a container that mentions a GPU.

next_runtime() { exec @NEXT_RUNTIME@ "$@"; }

pass_on() {
    # The toolkit only wraps runc, so its removal need not strand the containers made under it.
    [ -x @NEXT_PROGRAM@ ] || exec runc "$@"
    next_runtime "$@"
}

spec_has() { LC_ALL=C grep -qsE "$1" "$bundle/config.json"; }

creating='' bundle=. log=/dev/stderr previous=''
for word; do
    case $previous in
        -b | --b | -bundle | --bundle) bundle=$word ;;
        -log | --log) log=$word ;;
        *)
            case $word in
                create) creating=1 ;;
                -b=* | --b=* | -bundle=* | --bundle=*) bundle=${word#*=} ;;
                -log=* | --log=*) log=${word#*=} ;;
            esac
            ;;
    esac
    previous=$word
done

[ "$creating" ] || pass_on "$@"
spec_has @MIGHT_GET_GPU@ || pass_on "$@"

# The standard streams are the container's own.
{ @PYTHON@ "$0" @SETTINGS@ "$bundle" "$log"; } </dev/null >/dev/null 2>&1
case $? in
    0) next_runtime "$@" ;;
    @REFUSED@) ;;
    *)
        spec_has @ASKS_FOR_GPU@ || pass_on "$@"
        printf '%s\n' @BROKEN@ >>"$log"
        ;;
esac
exit 1
