#!/usr/bin/env bash
# Runs a command, as root, where kubelets and containers cannot disturb this machine: with a network,
# mounts and processes of its own. All of them end with the command.
set -euo pipefail

if (($$ != 1)); then
  exec unshare --net --mount --pid --fork --mount-proc --kill-child "$0" "$@"
fi

# Kubelets need shared mounts. unshare has already cut them off from the machine's.
mount --make-rshared /

# The programs write to fixed paths under these.
for folder in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$folder"
done

# A kubelet changes these settings for the whole kernel, so it is given copies.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
  copy=/run/${setting//\//.}
  cat "/proc/sys/$setting" >"$copy"
  mount --bind "$copy" "/proc/sys/$setting"
done

ip link set lo up
echo 1 >/proc/sys/net/ipv4/ip_forward

# Not exec: as process 1, this shell reaps the orphans that containerd leaves.
BERTH_ISOLATED=1 TMPDIR=/run "$@"
