#!/usr/bin/env bash
# Installs etcd, Helm and the Kubernetes programs that the tests, the demo and the benchmark run, into
# .tools. It needs no root, and does nothing if they are all there or in $KUBEBUILDER_ASSETS.
set -euo pipefail
cd "$(dirname "$0")/.."

kubernetes_version=1.34.3
tools=$PWD/.tools
assets=${KUBEBUILDER_ASSETS:-$tools/bin}

missing=()
for program in etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm; do
  [[ -x $assets/$program || -x $tools/bin/$program ]] || missing+=("$program")
done
((${#missing[@]} > 0)) || exit 0

if ! command -v micromamba >/dev/null; then
  cat >&2 <<EOF
Missing: ${missing[*]}. Do one of these, and try again:
  - Install micromamba, a single binary that needs no root, and this script will fetch them.
    Use your package manager (\`brew install micromamba\`, \`dnf install micromamba\`), or follow
    "Micromamba Installation" in the Mamba documentation.
  - Set KUBEBUILDER_ASSETS to a folder that has them.
EOF
  exit 1
fi

echo "Installing etcd, Helm and Kubernetes $kubernetes_version into .tools" >&2
rm -rf "$tools"
micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge \
  etcd "kubernetes-server=$kubernetes_version" "kubernetes-client=$kubernetes_version" kubernetes-helm=4.2
