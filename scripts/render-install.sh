#!/usr/bin/env bash
# Prints manifests/install.yaml: the chart with its default values, and its namespace.
set -euo pipefail
cd "$(dirname "$0")/.."

cat <<EOF
# Rendered from charts/berth by \`make generated\`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
EOF
# kubectl would run the uninstall hook at once.
PATH=.tools/bin:$PATH helm template berth charts/berth --namespace berth-system --no-hooks | sed '/^$/d'
