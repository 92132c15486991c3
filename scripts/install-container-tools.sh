#!/usr/bin/env bash
# Installs what the tests with real containers need beyond .tools: Debian's packages for programs
# that the machine lacks, and CoreDNS and Python into .tools-containers.
set -euo pipefail
cd "$(dirname "$0")/.."

if ((EUID != 0)); then
  echo "The tests with real containers need root, for namespaces and mounts. \`make test\` does not." >&2
  exit 1
fi

declare -A package_of=(
  [buildah]=buildah [containerd]=containerd [runc]=runc [ip]=iproute2 [iptables]=iptables
  [busybox]=busybox-static [/usr/lib/cni/bridge]=containernetworking-plugins
)
missing=()
for program in "${!package_of[@]}"; do
  command -v "$program" >/dev/null || missing+=("${package_of[$program]}")
done
if ((${#missing[@]} > 0)); then
  if ! command -v apt-get >/dev/null; then
    echo "Install what Debian calls ${missing[*]}, and try again." >&2
    exit 1
  fi
  echo "Installing ${missing[*]}" >&2
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-remove --no-install-recommends "${missing[@]}"
fi

# Takes a program's name, then the packages for a folder of that name.
provide() {
  local prefix=$PWD/.tools-containers/$1
  [[ ! -x $prefix/bin/$1 ]] || return 0
  echo "Installing $1 into .tools-containers" >&2
  rm -rf "$prefix"
  micromamba create --yes --quiet --no-pyc --prefix "$prefix" \
    --override-channels --channel conda-forge "${@:2}"
}

provide coredns coredns
provide python python=3.12 pip libstdcxx
