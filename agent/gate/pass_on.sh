# A container that the gate has given nothing goes where it went before there was a gate.
others=@OTHERS@

pass_on() {
    if [ "$others" = runc ] && [ "$1" != --version ] && [ ! -e "$bundle/"@CLAIM_FILE@ ]; then
        exec runc "$@"
    fi
    # The toolkit only wraps runc, so its removal need not strand the containers made under it.
    [ -x @NEXT_PROGRAM@ ] || exec runc "$@"
    exec @NEXT_RUNTIME@ "$@"
}
