#!/usr/bin/env bash
# Installs berth outside the checkout, from a git URL and from a packaged crate, and has each binary
# place a gang on a cluster that starts without CRDs.
set -euo pipefail
cd "$(dirname "$0")/.."

checkout=$PWD
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/install")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Takes the arguments of `cargo install` that say what to install.
check() {
  (cd "$scratch" && cargo install --locked --debug --force --target-dir "$target" --root . "$@")
  INSTALLED_BERTH=$scratch/bin/berth cargo test --locked --workspace --test installed
}

# The checkout's own history lacks uncommitted changes, and cargo cannot fetch from a shallow one.
snapshot=$target/snapshot.git
git init --quiet --bare --initial-branch main "$snapshot"
in_snapshot=(git --git-dir "$snapshot" --work-tree "$checkout" -c user.name=snapshot -c user.email=)
"${in_snapshot[@]}" add --all
"${in_snapshot[@]}" commit --quiet --allow-empty --no-gpg-sign --no-verify --message Snapshot
# Without the package's name, cargo finds the binaries of e2e too, and will not choose.
check --git "file://$snapshot" berth

cargo package --locked --allow-dirty --no-verify --package berth --target-dir "$scratch"
mkdir "$scratch/crate"
tar --extract --touch --strip-components 1 --directory "$scratch/crate" --file "$scratch"/package/berth-*.crate
check --path crate
