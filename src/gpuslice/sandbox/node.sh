#!/bin/sh
# Makes a node out of new mount, network, host name and cgroup namespaces, and then holds them open.
# Usage: node.sh NAME FOLDER, where FOLDER has the node's configuration. Nothing here reaches the host.
set -eu
name=$1
folder=$2
scratch=$folder/scratch

printf %s "$name" >/proc/sys/kernel/hostname
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir "$scratch"
mount -t tmpfs none "$scratch"

# Kubelet insists on these values, and would otherwise write them to the host's kernel.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p "$scratch")
    echo "${setting#*=}" >"$file"
    if [ -e "/proc/sys/${setting%=*}" ]; then mount --bind "$file" "/proc/sys/${setting%=*}"; fi
done
if [ -e /dev/kmsg ]; then mount --bind /dev/null /dev/kmsg; fi

mount -t sysfs none /sys
mount -t cgroup2 none /sys/fs/cgroup

# The programs create folders in these, so give them a layer to write in. Relative paths keep any comma or colon in
# the folder's name out of the mount options.
cd "$scratch"
for top in etc opt usr var; do
    if [ -d "/$top" ]; then
        mkdir "$top" "$top.work"
        mount --no-canonicalize -t overlay none -o "lowerdir=/$top,upperdir=$top,workdir=$top.work" "/$top"
    fi
done
cd /
for private in /run /var/log /var/lib/kubelet /var/lib/containerd /var/lib/cni /var/lib/gpuslice; do
    mkdir -p "$private"
    mount -t tmpfs -o mode=755 none "$private"
done
mount --make-rshared /

if [ ! -e "$folder/kubelet.json" ] || ! kubelet --version >/dev/null; then
    echo "a node cannot see the state or cache folder; set GPUSLICE_SANDBOX and XDG_CACHE_HOME to folders in /tmp" >&2
    exit 1
fi
echo ready
exec sleep infinity
