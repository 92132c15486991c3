.PHONY: test crds tools

# Runs every test. The end-to-end tests start the berth binary, so it is built first.
test: tools
	cargo build --locked --workspace --bins --tests
	cargo test --locked --workspace

# Regenerates crds/ from src/api.
crds:
	cargo build --locked
	cargo run --locked --quiet -- crds > crds/berth.yaml

# Installs etcd and Kubernetes into .tools, unless KUBEBUILDER_ASSETS names a folder that has them.
tools:
	@scripts/install-tools.sh
