#!/bin/sh
# Makes a throwaway copy of the host the root of fresh namespaces, then idles as their PID 1.
# Arguments: the node's directory, its name, then pairs of a cgroup and where to mount it.
set -eu
cd "$1"
hostname "$2"
shift 2
ip link set lo up

mount -t tmpfs tmpfs scratch
mkdir scratch/root scratch/upper scratch/work
mount -t overlay overlay scratch/root -o lowerdir=system,upperdir=scratch/upper,workdir=scratch/work
root=$PWD/scratch/root

empty() {
    mkdir -p "$root$1"
    mount -t tmpfs -o "mode=${2:-755}" tmpfs "$root$1"
}

# Hide the host's own state. With /run empty, systemctl finds no systemd to talk to.
for directory in /dev /run /var/lib /opt /usr/local /root \
    /etc/docker /etc/nvidia-container-runtime /etc/swarm-gpu-agent; do
    empty "$directory"
done
empty /tmp 1777
empty /dev/shm 1777

for device in null zero full random urandom tty; do
    cp --archive "/dev/$device" "$root/dev"
done
mkdir "$root/dev/pts"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
ln -s fd/0 "$root/dev/stdin"
ln -s fd/1 "$root/dev/stdout"
ln -s fd/2 "$root/dev/stderr"

mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
empty /sys/fs/cgroup
while [ $# -gt 0 ]; do
    mkdir "$root$2"
    mount --bind "$1" "$root$2"
    shift 2
done

cp --archive --remove-destination product/* files/* "$root"
mkdir -p "$root/etc/fake-nvml"
mount --bind driver "$root/etc/fake-nvml"

cd "$root"
pivot_root . mnt
umount --lazy /mnt
# With SIGCHLD ignored, the kernel reaps the orphans that PID 1 inherits.
exec env --ignore-signal=CHLD sleep infinity
