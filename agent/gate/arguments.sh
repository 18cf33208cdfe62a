# Finds the command, the bundle and the log as runc does.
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
