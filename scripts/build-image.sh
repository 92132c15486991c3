#!/usr/bin/env bash
# Builds `busybox` or `xgboost-example` as an archive in .tools-containers/images, without a registry.
set -euo pipefail
cd "$(dirname "$0")/.."

name=$1
tools=$PWD/.tools-containers
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
rootfs=$scratch/rootfs

# vfs mounts nothing, and so works on any file system.
buildah() {
  command buildah --root "$scratch/storage" --runroot "$scratch/state" --storage-driver vfs "$@"
}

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

add_busybox
case $name in
busybox)
  # With this command it also serves as a pod's sandbox.
  commit_rootfs busybox --env PATH=/bin --cmd 'sleep 2147483647'
  ;;
xgboost-example)
  # The example's own Containerfile is built, on a stand-in for the image that it names.
  add_python
  commit_rootfs python:3.12-slim --env PATH=/usr/local/bin:/bin --env LD_LIBRARY_PATH=/usr/local/lib \
    --env PIP_NO_INDEX=1 --env PIP_FIND_LINKS=/wheels --env PIP_ROOT_USER_ACTION=ignore
  "$tools/python/bin/python" -B -m pip download --quiet --dest "$scratch/wheels" \
    --requirement manifests/training/requirements.txt
  buildah build --quiet --pull-never --isolation chroot --volume "$scratch/wheels:/wheels:ro" \
    --tag "$name" manifests/training
  ;;
*)
  echo "There is no image called $name." >&2
  exit 1
  ;;
esac

buildah push --quiet "$name" "docker-archive:$scratch/image.tar:$name:latest"
mkdir -p "$tools/images"
mv "$scratch/image.tar" "$tools/images/$name.tar"
