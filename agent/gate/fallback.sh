# Without Python: gives a task the very GPUs that Swarm named, if all of them are known to be free
# and in service. It fails for anything else, such as a count, a replica or a lease.
give_swarms_pick() (
    export LC_ALL=C
    cd "$bundle" || exit
    own=${PWD##*/}
    exec 9<.. && flock -w 60 9 || exit

    record=$(grep -oE "\"[^\"]*/containers/$own/" config.json | head -n 1)
    grep -qE '"Managed": ?true' "${record#\"}config.v2.json" || exit
    ! grep -qE @OUTRANKS_VARIABLES@ config.json || exit

    string='"([^"\\]|\\.)*"'
    environment="\"env\": ?\\[($string(, ?)?)*"
    uuid='(GPU|MIG)-[0-9a-f-]{36}'
    gpus=$(grep -oE "$environment" config.json | head -n 1 | grep -oE "$string" |
        grep -E @ASKS_FOR_CLAIM@ | tr -d '\n' |
        sed -nE "s/^\"DOCKER_RESOURCE_[^=]*=($uuid(,$uuid)*)\"\$/\\1/p")
    each=$(echo "$gpus" | tr , '\n')
    [ "$gpus" ] && [ -z "$(echo "$each" | sort | uniq -d)" ] || exit

    for gpu in $each; do
        ! grep -qsE "\"uuid\": \"$gpu\"[^}]*(\"faulty\": true|\"occupants\": \\[\\[)" @INVENTORY@ || exit
        ! grep -lsF "$gpu" ../*/config.json ../*/@CLAIM_FILE@ | grep -qvF "../$own/" || exit
        # A MIG instance is out of service with its card, whose UUID is not at hand.
        case $gpu in MIG-*) cordon='"gpu"' ;; *) cordon=$gpu ;; esac
        ! grep -qsF "$cordon" @CORDONS@ || exit
    done

    list=\"$(echo "$gpus" | sed 's/,/", "/g')\"
    printf '{"version": 1, "kind": "swarm", "gpus": [%s], "swarm_said": [%s]}' "$list" "$list" \
        >@CLAIM_FILE@ || exit
    # Of two entries with one name, the last counts.
    sed -i -E "s/($environment)\\]/\\1,\"NVIDIA_VISIBLE_DEVICES=$gpus\"]/" config.json
)
