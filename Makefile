VERSION ?= 0.0.0-dev
ARCHS ?= amd64 arm64
DIST ?= dist
PLUGIN_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
export LAB_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rdma-shared-driver

# One set of build settings, so that all targets share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

MODULE := github.com/rdma-shared/rdma-shared-driver
LDFLAGS := -s -w -X $(MODULE)/internal/agent/daemon.version=$(VERSION) -X main.version=$(VERSION)
# gRPC's tracing uses templates, whose reflection keeps the linker from dropping unused methods. With it, both
# plugins are past their bounds on memory.
BUILD := go build -tags grpcnotrace -ldflags '$(LDFLAGS)'
SETUP := test/lab/setup.sh
# The race detector needs a C compiler.
RACE := $(if $(shell command -v gcc),CGO_ENABLED=1 go test -race,go test)
# This package starts no goroutine, and the race detector would make its simulated fabrics ten times slower.
SIMULATION := internal/fleet/fabric

E2E := go test -tags lab -count=1 -v ./test/e2e
# Between them, these cover each mode, real traffic and libraries, a fault and an upgrade.
QUICK := TestDRA|TestLegacy|TestAJobOnTwoNodes|TestNCCLAndUCXUseThePodsGIDs|TestLimitsAtAdmission|TestALostCDIFile|TestUpgradeAndRollback

.PHONY: build image check-image dist test lint generate fuzz lab demo e2e-quick e2e bench clean

build: ## the binaries, in bin/
	$(BUILD) -o bin/ ./cmd/...

image: ## an OCI archive for ARCHS, in dist/
	for arch in $(ARCHS); do \
		GOOS=linux GOARCH=$$arch $(BUILD) -o $(DIST)/linux-$$arch/ ./cmd/kubelet-plugin ./cmd/legacy-plugin ./cmd/rdma-probe ./cmd/rdma-hook ./cmd/scheduled-check || exit; \
	done
	go run ./deployments/container -o $(DIST)/rdma-shared-driver-$(VERSION).oci.tar -tag $(VERSION) $(ARCHS:%=$(DIST)/linux-%)

check-image: ## the OCI archive of rdma-check for ARCHS, in dist/
	for arch in $(ARCHS); do deployments/check-image/unpack.sh $(DIST)/rdma-check/$$arch $$arch || exit; done
	go run ./deployments/check-image -o $(DIST)/rdma-check-$(VERSION).oci.tar -tag $(VERSION) $(ARCHS:%=$(DIST)/rdma-check/%)
	rm -rf $(DIST)/rdma-check

dist: image ## the binaries, both images, the packaged chart, and kubectl-rdma for PLUGIN_PLATFORMS, in dist/
	for platform in $(PLUGIN_PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o $(DIST)/kubectl-rdma/$$os-$$arch/ ./cmd/kubectl-rdma || exit; \
	done
	$(SETUP) helm
	$(LAB_CACHE)/helm/helm package deployments/helm/rdma-shared-driver -d $(DIST) --version $(VERSION) --app-version $(VERSION)
ifeq ($(wildcard /usr/share/keyrings/debian-archive-keyring.gpg),)
	@echo "Left out the image rdma-check, which needs apt-get and the package debian-archive-keyring. See docs/check.md."
else
	$(MAKE) check-image
endif

test: ## all tests that need no root, cluster or hardware
	$(SETUP) helm
	$(RACE) -count=1 -parallel 6 $$(go list ./... | grep -v '/$(SIMULATION)$$')
	go test -count=1 ./$(SIMULATION)

# golangci-lint caches findings with their absolute paths, so two checkouts cannot share its cache.
lint:
	$(SETUP) lint
	go vet -tags lab ./...
	GOLANGCI_LINT_CACHE='$(LAB_CACHE)/lint/cache$(CURDIR)' $(LAB_CACHE)/lint/env/bin/golangci-lint run ./...

generate: ## the chart's schema and key lists, and the manual's tables of keys and problems
	GENERATE=1 go test -count=1 -run TestGenerated ./pkg/config ./pkg/problem

fuzz: ## FUZZTIME for each fuzzer
	go test ./pkg/config -run '^$$' -fuzz FuzzParse -fuzzminimizetime 10x -fuzztime $(or $(FUZZTIME),30s)
	go test ./pkg/host -run '^$$' -fuzz FuzzReplay -fuzzminimizetime 10x -fuzztime $(or $(FUZZTIME),30s)

lab:
	@$(SETUP) lab
	@echo "Building the driver's image"
	@$(MAKE) -s image ARCHS=amd64 VERSION=0.0.0-dev DIST=$(LAB_CACHE)/image
	@$(BUILD) -o $(LAB_CACHE)/plugin/ ./cmd/kubectl-rdma

demo: lab ## a job on two real kubelets and kernels; KEEP=1 leaves the cluster up
	@go build -o $(LAB_CACHE)/demo ./test/demo
	@exec $(LAB_CACHE)/demo $(if $(KEEP),-keep)

e2e-quick: lab ## the end-to-end tests that CI runs
	$(SETUP) quick
	$(E2E) -timeout 40m -run '^($(QUICK))$$'

LAB_CHECK_IMAGE := $(LAB_CACHE)/check-image/rdma-check-lab.oci.tar
$(LAB_CHECK_IMAGE): $(wildcard deployments/check-image/*)
	$(MAKE) -s check-image ARCHS=amd64 VERSION=lab DIST=$(@D)

e2e: lab $(LAB_CHECK_IMAGE) ## all end-to-end tests; RUN=pattern picks some, and SHUFFLE=on changes their order
	$(SETUP) e2e
	$(E2E) -timeout 5h -run '$(RUN)' -shuffle $(or $(SHUFFLE),off)

bench: lab ## the figures of docs/reference/performance.md; RUN=pattern picks some
	go test -tags lab -timeout 60m -run '^$$' -bench '$(or $(RUN),.)' -benchtime 1x ./test/bench

clean:
	rm -rf bin $(DIST)
