#!/usr/bin/env bash
# Runs each fuzz target for this many seconds. What it learns stays in fuzz/corpus, and an input that
# fails is saved in fuzz/artifacts.
set -euo pipefail
cd "$(dirname "$0")/.."

for seeds in fuzz/seeds/*; do
  name=$(basename "$seeds")
  mkdir -p "fuzz/corpus/$name"
  # The parsers are safe Rust, so they need no sanitizer, and then no nightly compiler.
  # The entropic schedule spends minutes on the many features of a target that runs a whole cluster.
  cargo fuzz run --dev --sanitizer none --features libfuzzer "fuzz-$name" "fuzz/corpus/$name" "$seeds" \
    -- -max_total_time="$1" -timeout=10 -entropic=0 -verbosity=0 -print_funcs=0 -print_final_stats=1
done
