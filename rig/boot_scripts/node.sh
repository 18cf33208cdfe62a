#!/bin/sh
# Boots systemd on a throwaway overlay. Runs in a mount namespace of its own, in the node's
# directory, which holds its files, its driver and links to the layers below them.
set -eu
cd "$1"
name=$2

# nspawn keeps state under /run, which a kill would leave on the host.
mount -t tmpfs tmpfs /run
if [ ! -d scratch/root ]; then # A reboot finds the disk in place.
    mount -t tmpfs tmpfs scratch
    mkdir scratch/root scratch/upper scratch/work scratch/docker scratch/containerd
    mount -t overlay overlay scratch/root \
        -o lowerdir=files:product:system,upperdir=scratch/upper,workdir=scratch/work
fi

# Docker's own overlays cannot sit on an overlay, hence the two binds under /var/lib.
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
exec systemd-nspawn --boot --directory=scratch/root --machine="$name" \
    --register=no --keep-unit --console=pipe --link-journal=no --private-network \
    --capability=all --system-call-filter='@keyring bpf' \
    --bind="$PWD/scratch/docker:/var/lib/docker" \
    --bind="$PWD/scratch/containerd:/var/lib/containerd" \
    --bind="$PWD/driver:/etc/fake-nvml"
