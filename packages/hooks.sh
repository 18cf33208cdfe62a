# What the .deb and the .rpm do around their files. build.py adds a last line that calls one of these.
#
# The package manager deletes a release's files as soon as it has the next. The gate and the daemon
# may still run from them, so they run from hard links that only these scripts remove.

home=@HOME@
release=@RELEASE@
unit=/etc/systemd/system/swarm-gpu-agent.service

runs_the_daemon() {
    [ -d /run/systemd/system ] && grep -qsE '^ExecStart=(/usr)?/bin/swarm-gpu-agent ' "$unit"
}

activate() {
    previous=$(readlink "$home/current" || true)
    mkdir -p "$home/releases/$release"
    cp -alf "$home/packaged/$release/." "$home/releases/$release/"
    ln -sfn "releases/$release" "$home/current.new"
    mv -T "$home/current.new" "$home/current"
    if ! runs_the_daemon; then
        echo "To protect this node, run: /usr/bin/swarm-gpu-agent install"
    elif /usr/bin/swarm-gpu-agent install --no-fix; then
        # The last one stays, since a task may be waiting in its gate.
        for old in "$home"/releases/*; do
            case $old in "$home/releases/$release" | "$home/$previous") ;; *) rm -rf "$old" ;; esac
        done
    else
        # Failing here would hold up every other package's upgrade.
        echo "The upgrade is not finished. Mend the above, then run: swarm-gpu-agent install" >&2
    fi
}

# It fails, and so keeps the package, where dockerd still needs the gate.
deactivate() {
    if runs_the_daemon || grep -qsF "$home/" /usr/local/lib/swarm-gpu-agent/gate; then
        /usr/bin/swarm-gpu-agent uninstall
    fi
}

clear_away() {
    rm -rf "$home/releases" "$home/current"
    rmdir "$home" 2>/dev/null || true
}
