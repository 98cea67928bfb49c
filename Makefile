SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

TOOLS := $(CURDIR)/.tools
TOOL_PATH := $(TOOLS)/bin:$(TOOLS)/node/bin:$(TOOLS)/servers/bin:$(TOOLS)/checkers/bin:$(TOOLS)/debian/bin
export PATH := $(TOOL_PATH):$(PATH)
export AWS_EC2_METADATA_DISABLED := true

NODE_PACKAGES := nodejs=24.16
SERVER_PACKAGES := postgresql=18.6 etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3 \
  kubernetes-helm=4.2.0 valkey-server=9.1.0 minio-server=2025.01.20
SERVER_PROGRAMS := postgres pg_dump etcd kube-apiserver kube-controller-manager kubectl helm valkey-server minio
CHECKER_PACKAGES := actionlint=1.7.12 shellcheck=0.11.0 lua=5.1.5 duckdb-cli=1.5.1

.PHONY: $(shell grep -oE '^[a-z-]+:' Makefile | tr -d :)

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

node:
	@scripts/install-tools.sh $(TOOLS)/node "$(NODE_PACKAGES)" "node npm"
	@node bin/check-node.js

servers:
	@scripts/install-tools.sh $(TOOLS)/servers "$(SERVER_PACKAGES)" "$(SERVER_PROGRAMS)"

checkers:
	@scripts/install-tools.sh $(TOOLS)/checkers "$(CHECKER_PACKAGES)" "actionlint shellcheck lua duckdb"

node_modules/.package-lock.json: package-lock.json | node
	@npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2

build: node_modules/.package-lock.json ## Build into dist/
	@npm run --silent build >&2
	@mkdir -p $(TOOLS)/bin && ln -sf ../../bin/lapse.js $(TOOLS)/bin/lapse

demo: build ## Watch messages expire, and a held one survive
	@node bin/lapse.js demo

console: build ## Open the console on a sample shop's data, until Ctrl-C
	@node bin/lapse.js demo --console

REPOSITORY ?= lapse
DOCKER ?= docker
IMAGE = $(REPOSITORY):$(shell sed -n 's/^appVersion: //p' charts/lapse/Chart.yaml)

image: ## Build the image that the chart runs. With REPOSITORY=registry.example.com/lapse, push it there too
	$(DOCKER) build --tag $(IMAGE) .
	$(if $(findstring /,$(REPOSITORY)),$(DOCKER) push $(IMAGE))

env: ## Print the PATH with the tools and lapse: eval "$(make -s env)"
	@printf 'export PATH=%q:"$$PATH"\n' '$(TOOL_PATH)'

generate: node_modules/.package-lock.json ## Regenerate the CRDs and the generated reference pages
	@node scripts/generate.ts

lint: checkers node_modules/.package-lock.json ## Run the linters on all code and workflows, and the type checker on the source
	@actionlint .github/workflows/*.yaml
	@npx biome ci --colors=off .
	@npx tsc --noEmit

debian-tools:
	@scripts/install-debian-tools.sh $(TOOLS)/debian

test: servers debian-tools checkers build ## Lint, check types, and run all but the slowest tests, on real servers
	@WITHOUT_SLOWEST=1 scripts/run-tests.sh lint main,debian cluster

test-all: servers debian-tools checkers build ## The same with the slowest, which takes about twice as long
	@scripts/run-tests.sh lint main,debian cluster

test-odd: servers debian-tools build ## Run the tests of tables again under odd settings, on Postgres 15 and 18
	@scripts/run-tests.sh odd-15 odd-18

test-cluster: servers checkers build ## Only the tests that need a control plane
	@scripts/run-tests.sh cluster

test-faults: servers build ## Run one short round of faults against real processes
	@scripts/run-tests.sh faults

test-debian: servers debian-tools build ## Only the tests that need promtool, PgBouncer, Chromium or Postgres 15
	@scripts/run-tests.sh debian

simulate: node_modules/.package-lock.json ## Simulate a day of autoscaling, and redraw docs/scaling.svg
	@node test/scaling/report.ts

bench-devices: servers node_modules/.package-lock.json ## Measure deadline to acknowledged purge, with 2,000 connected devices
	@node test/bench/devices.ts

cluster: servers node_modules/.package-lock.json ## Run a local control plane with the chart installed, until Ctrl-C
	@node scripts/cluster.ts

bench: servers build ## Measure expiry beside its baselines, into bench.json. SCALE=10 for ten times the size
	@scripts/install-debian-tools.sh $(TOOLS)/debian bench
	@node test/bench/main.ts $(SUITES)

bench-holds: servers build ## Measure what 1,000 holds and a million held messages cost
	@node test/bench/main.ts holds

bench-console: servers build ## Measure the console's pages with 500 policies and ten million receipts. SCALE=0.02 for fewer
	@node test/bench/main.ts console

soak: servers build ## Run for 30 minutes, part of them under a long transaction, and check that nothing keeps growing
	@node test/bench/soak.ts

chaos: servers checkers build ## Inject faults into a mixed load, and check the five promises. SEED=n picks them
	@node test/chaos/main.ts

model: servers node_modules/.package-lock.json ## Check random sequences of rule changes against a model of the promises. SEEDS=1000 for more, SEED=n for one
	@node test/model/main.ts

race: servers node_modules/.package-lock.json ## Place 1,000 holds at random instants of storms, and check that none loses a record
	@node test/holds/longRace.ts

oracle: servers node_modules/.package-lock.json ## Check table policies against a plain DELETE, on 2,000 generated schemas in runs of 200. SEED=n checks one
	@$(if $(SEED),node test/sources/table/oracle/main.ts $(SEED) 1,for first in $$(seq 1 200 2000); do node test/sources/table/oracle/main.ts $$first; done)

oracle-people: servers node_modules/.package-lock.json ## Check erasures and holds against marked rows, on 500 generated schemas in runs of 50. SEED=n checks one
	@$(if $(SEED),node test/compliance/oracle/main.ts $(SEED) 1,for first in $$(seq 1 50 500); do node test/compliance/oracle/main.ts $$first 50; done)

replay: servers node_modules/.package-lock.json ## Play TRACE=FILE (sender recipient unixtime) through the API, and check every message
	@node test/replay/main.ts "$$TRACE" $(PLAY_SECONDS)
