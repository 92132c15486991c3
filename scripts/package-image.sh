#!/usr/bin/env bash
# Builds Berth's image, and saves it as an archive for loading into nodes. Arguments go to the build.
#   ENGINE   docker, podman or buildah; by default the first that works
#   IMAGE    its name; by default the one that the chart looks for
#   ARCHIVE  where to save it
set -euo pipefail
cd "$(dirname "$0")/.."

# Being installed is not enough: docker also needs its daemon.
usable_engine() {
  for engine in docker podman buildah; do
    if "$engine" info &>/dev/null; then
      echo "$engine"
      return
    fi
  done
  echo "None of docker, podman and buildah works here. Install one, or start Docker." >&2
  return 1
}

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
engine=${ENGINE:-$(usable_engine)}
image=${IMAGE:-berth:$version}
archive=${ARCHIVE:-${CARGO_TARGET_DIR:-target}/berth-image.tar}

"$engine" build --file Containerfile --build-arg "VERSION=$version" --tag "$image" "$@" .

mkdir -p "$(dirname "$archive")"
rm -f "$archive"
if [[ $engine == *docker ]]; then
  "$engine" save --output "$archive" "$image"
else
  # `podman save` would call it localhost/berth, and a node would not find it as berth.
  "$engine" push --quiet "$image" "docker-archive:$archive:$image"
fi
echo "Built $image with $engine, and saved it as $archive" >&2
