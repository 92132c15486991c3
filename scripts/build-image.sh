#!/usr/bin/env bash
# Builds `berth`, `berth-release`, `busybox`, `kube-scheduler` or `xgboost-example` as an archive in
# .tools-containers/images, for the tests, without a registry.
set -euo pipefail
cd "$(dirname "$0")/.."

name=$1
tools=$PWD/.tools-containers
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
rootfs=$scratch/rootfs
archive=$scratch/image.tar

# vfs mounts nothing, and so works on any file system.
export CONTAINERS_STORAGE_CONF=$scratch/storage.conf
cat >"$CONTAINERS_STORAGE_CONF" <<EOF
[storage]
driver = "vfs"
graphroot = "$scratch/storage"
runroot = "$scratch/state"
EOF

# Takes the image's name, then the flags of `buildah config`.
commit_rootfs() {
  local container
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$rootfs" /
  buildah config "${@:2}" "$container"
  buildah commit --quiet --rm "$container" "$1"
}

# Copies the machine's libraries that these files load.
add_libraries_of() {
  { ldd "$@" 2>/dev/null || true; } | awk '/\(0x/ && $(NF-1) ~ /^\/(usr\/)?lib/ { print $(NF-1) }' |
    sort -u | xargs --no-run-if-empty cp --dereference --parents --target-directory "$rootfs"
}

add_busybox() {
  mkdir -p "$rootfs"/{bin,etc}
  mkdir -m 1777 "$rootfs/tmp"
  cp "$(command -v busybox)" "$rootfs/bin"
  add_libraries_of "$rootfs/bin/busybox"
  chroot "$rootfs" /bin/busybox --install -s /bin
}

add_python() {
  mkdir -p "$rootfs/usr/local"
  cp -a "$tools"/python/{bin,lib} "$rootfs/usr/local"
  add_libraries_of "$tools"/python/{bin/python,lib/python3.12/lib-dynload/*.so}
  # Every node unpacks the image, so large parts that nothing here uses are left out.
  rm -rf "$rootfs"/usr/local/lib/{libicu*,libpython*,libtcl*,libtk*,tcl*,tk*,*.a}
}

# An empty system, for the machine's /usr to be mounted in.
add_links_to_usr() {
  mkdir -p "$rootfs"/{etc,usr}
  mkdir -m 1777 "$rootfs/tmp"
  ln -s usr/{bin,lib,lib64} "$rootfs"
}

save() {
  buildah push --quiet "$name" "docker-archive:$archive:$name:latest"
}

case $name in
berth | berth-release)
  profile=dev
  [[ $name == berth ]] || profile=release
  # What `make image` does, on a stand-in that borrows the machine's compilers and crates.
  add_links_to_usr
  commit_rootfs rust:1.95 --env PATH=/rust/bin:/usr/bin \
    --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true --env CARGO_TARGET_DIR=/target
  cargo fetch --locked --quiet
  target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/image")
  mkdir -p "$target"
  ENGINE=buildah IMAGE='' ARCHIVE=$archive scripts/package-image.sh --pull-never --isolation chroot \
    --build-arg "PROFILE=$profile" \
    --volume /usr:/usr:ro --volume /etc/alternatives:/etc/alternatives:ro \
    --volume "$(rustc --print sysroot):/rust:ro" --volume "${CARGO_HOME:-$HOME/.cargo}:/cargo" \
    --volume "$target:/target"
  ;;
busybox)
  add_busybox
  # With this command it also serves as a pod's sandbox.
  commit_rootfs busybox --env PATH=/bin --cmd 'sleep 2147483647'
  save
  ;;
kube-scheduler)
  mkdir -p "$rootfs/bin"
  cp "$(PATH=${KUBEBUILDER_ASSETS:-.tools/bin}:.tools/bin command -v kube-scheduler)" "$rootfs/bin"
  # It needs the dynamic loader, though ldd does not say so.
  add_libraries_of "$rootfs/bin/kube-scheduler" /bin/sh
  commit_rootfs kube-scheduler --env PATH=/bin
  save
  ;;
xgboost-example)
  # The example's own Containerfile is built, on a stand-in for the image that it names.
  add_busybox
  add_python
  commit_rootfs python:3.12-slim --env PATH=/usr/local/bin:/bin --env LD_LIBRARY_PATH=/usr/local/lib \
    --env PIP_NO_INDEX=1 --env PIP_FIND_LINKS=/wheels --env PIP_ROOT_USER_ACTION=ignore
  "$tools/python/bin/python" -B -m pip download --quiet --dest "$scratch/wheels" \
    --requirement manifests/training/requirements.txt
  buildah build --quiet --pull-never --isolation chroot --volume "$scratch/wheels:/wheels:ro" \
    --tag "$name" manifests/training
  save
  ;;
*)
  echo "There is no image called $name." >&2
  exit 1
  ;;
esac

mkdir -p "$tools/images"
mv "$archive" "$tools/images/$name.tar"
