.PHONY: image check test test-monitoring test-page test-containers test-clients demo bench bench-workers bench-packing bench-philly bench-node-faults bench-segments soak fuzz generated crds tools container-tools

target := $(or $(CARGO_TARGET_DIR),target)
images := .tools-containers/images
# Without --workspace, Cargo would choose other features, and build the dependencies again.
build := cargo build --locked --workspace
programs := --features berth-e2e/programs

# Runs the tests that need no cluster. It also builds the berth binary, which `test` runs.
check:
	cargo test --locked --workspace --lib --test behaviour --test simulate --test layers

# Runs those, and the tests against a real control plane, which mostly wait and so run four at a time.
test: check tools
	GOGC=400 cargo test --locked --workspace --test cluster -- --test-threads=4 $(ARGS)

# Runs the tests with real kubelets and containers, as root. Each has a cluster of its own.
# One of them needs chromium and chromedriver.
test-containers: container-tools tools $(patsubst %,$(images)/%.tar,berth busybox kube-scheduler xgboost-example)
	$(build) --profile test --bin berth --test containers
	cargo test --locked --workspace --test containers -- --test-threads=2 $(ARGS)

# Runs the recipes for Spark and Dask with the real clients, which it installs into .tools.
test-clients: tools
	scripts/install-clients.sh
	$(build) --profile test --bin berth --test clients
	cargo test --locked --workspace --test clients

# Checks the metrics, the alerts and the dashboard. It needs promtool.
test-monitoring: tools
	$(build) --profile test --bin berth --test monitoring
	cargo test --locked --workspace --test monitoring

# Runs the web page in a browser. It needs chromium and chromedriver.
test-page: tools
	$(build) --profile test --bin berth --test page
	cargo test --locked --workspace --test page

# Shows Berth at work on a local cluster. With STAY=1 the cluster stays up until Ctrl-C.
demo: tools
	$(build) $(programs) --bin berth --bin demo
	@$(target)/debug/demo $(if $(filter-out 0,$(STAY)),--stay)

# Prints the figures of docs/development/benchmarks.md. It needs chromium and chromedriver.
# ARGS go to the first cluster benchmark: try ARGS=--help.
bench: tools
	$(build) $(programs) --release --bins
	cargo bench --locked --workspace --bench engine --bench heap --bench reclaim
	$(target)/release/bench $(ARGS)
	$(target)/release/bench --with-rules --rounds 1 --pods 5000 --contenders berth,berth-gangs,kube-scheduler
	$(target)/release/bench --with-devices --rounds 1 --pods 5000 --nodes 1000 --contenders berth,kube-scheduler
	$(target)/release/latency
	$(target)/release/admission
	$(target)/release/scale
	$(target)/release/dag
	$(target)/release/failover
	$(target)/release/extender
	$(target)/release/inspect

# Compares workers on a real kubelet with Ray, which it installs, and with xargs. It needs root.
bench-workers: container-tools tools $(patsubst %,$(images)/%.tar,berth-release busybox)
	.tools-containers/python/bin/python -B -m venv .tools-containers/ray
	.tools-containers/ray/bin/pip install --quiet --requirement e2e/src/bin/workers/requirements.txt
	$(build) $(programs) --bin workers
	scripts/isolate.sh $(target)/debug/workers --python .tools-containers/ray/bin/python $(ARGS)

# Measures GPU packing on Alibaba's trace: NODES and PODS name its two CSV files.
bench-packing: tools
	$(build) $(programs) --release --bin berth --bin packing
	$(target)/release/packing "$(NODES)" "$(PODS)"

# Compares a shared cluster with private ones on Microsoft's Philly trace: TRACE names its CSV file.
bench-philly:
	$(build) $(programs) --release --bin berth --bin philly
	$(target)/release/philly "$(TRACE)"

# Runs a large gang through a year of real node faults: TRACE names the InfiniteHBD trace's JSON file.
bench-node-faults:
	$(build) $(programs) --release --bin berth --bin node-faults
	$(target)/release/node-faults "$(TRACE)"

# Times the placement of a gang in segments: TOPOLOGY names the Lingjun cluster's CSV file.
bench-segments:
	$(build) $(programs) --release --bin segments
	$(target)/release/segments "$(TOPOLOGY)"

# Breaks a real control plane for 20 minutes while work runs. Try ARGS=--help.
soak: tools
	$(build) $(programs) --release --bin berth --bin soak
	$(target)/release/soak $(ARGS)

# Fuzzes each parser for FUZZ_SECONDS. It needs cargo-fuzz and a C++ compiler.
fuzz:
	scripts/fuzz.sh $(or $(FUZZ_SECONDS),60)

# Builds the image with docker, podman or buildah. ENGINE chooses one, and IMAGE names the image.
image:
	@scripts/package-image.sh $(ARGS)

# Regenerates the CRDs and docs/reference/api.md from src/api, and manifests/install.yaml from the chart.
generated crds: tools
	$(build) $(programs) --bin berth --bin reference
	$(target)/debug/berth crds | tee crds/berth.yaml > charts/berth/files/crds.yaml
	$(target)/debug/reference > docs/reference/api.md
	scripts/render-install.sh > manifests/install.yaml

# Installs etcd, Helm and Kubernetes into .tools, unless KUBEBUILDER_ASSETS names a folder that has them.
tools:
	@scripts/install-tools.sh

# Installs containerd, runc, buildah and CoreDNS. It is what fails without root.
container-tools:
	@scripts/install-container-tools.sh

$(images)/berth.tar $(images)/berth-release.tar: Containerfile .dockerignore scripts/package-image.sh Cargo.toml Cargo.lock $(shell find src)
$(images)/xgboost-example.tar: $(wildcard manifests/training/*)
$(images)/%.tar: scripts/build-image.sh | container-tools
	scripts/build-image.sh $*
