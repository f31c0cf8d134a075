# Everything that the lab needs is installed on first use, into the user's cache folder.

export CGO_ENABLED = 0
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# gRPC's trace pages run templates, for which the linker would keep every method of the cloud SDKs: over half the binary.
TAGS = grpcnotrace
LAMBDA_TAGS = $(TAGS),function,lambda.norpc
LABTOOL = go run ./infra/lab/cmd/labtool

.PHONY: build demo quick test reference baselines fuzz race lint bench soak

build: ## bin/muster and bin/lambda/bootstrap, for this machine
	go build -ldflags '-s -w -X main.version=$(VERSION)' -tags $(TAGS) -o bin/muster ./cmd/muster
	go build -ldflags '-s -w -X main.version=$(VERSION)' -tags $(LAMBDA_TAGS) -o bin/lambda/bootstrap ./functions/lambda

demo: build ## the whole story on this machine, with no cloud account
	go run ./infra/lab/cmd/demo -muster bin/muster

test: ## every test
	go test -tags $(TAGS) -timeout 45m ./...

# Linking the tests takes longer than running them, so their binaries are kept in bin/tests.
# One go test cannot keep two of the same name, so the second package of each name goes to a second run.
quick: ## the tests that need no server
	packages=$$(go list ./...) && echo "$$packages" | awk -F/ '{ n = ++seen[$$NF]; run[n] = run[n] " " $$0 } \
		END { for (n = 1; n in run; n++) print "-o bin/tests/" n "/" run[n] }' | xargs -L 1 go test -tags $(TAGS) -short

reference: ## write docs/reference anew
	go test -tags $(TAGS) -count=1 ./shared/muster -run TestReference -update

baselines: ## add what is new to the baselines of the API, the schema, the commands and the stored ledgers
	go test -tags $(TAGS) -count=1 ./infra/compat ./cmd/muster -run 'API|Schema|TestAStoredLedger|Stay' -extend

FUZZTIME ?= 1m
fuzz: ## the envelope decoders, the rules loader and the template processor, for FUZZTIME each
	go test ./events -run '^$$' -fuzz FuzzDecode -fuzztime $(FUZZTIME)
	go test ./shared/internal/rules -run '^$$' -fuzz FuzzParse -fuzztime $(FUZZTIME)
	go test ./shared/internal/providers/kubevirt -run '^$$' -fuzz FuzzTemplate -fuzztime $(FUZZTIME)

RACED = $(addprefix ./shared/internal/,engine dispatch/... fleet find providers/...)
# With more than one processor the detector itself can crash on a fake clock: https://go.dev/issue/78156.
race: ## the core and the providers under the race detector, which needs a C compiler
	CGO_ENABLED=1 go test -race -cpu 1 -short -timeout 30m $(RACED)

SEEDS ?= 100000
FROM ?= 1
soak: ## the fault simulation, over SEEDS seeds that start at FROM
	go test -tags $(TAGS) -v -count 1 -timeout 0 -run TestSeeds ./shared/internal/simulation -seeds $(SEEDS) -from $(FROM)

# The first release, whose start-up the benchmark compares with. It needs the git history.
FIRST_RELEASE = 064ec5f
bin/bench/release/bootstrap:
	rm -rf $(@D) && mkdir -p $(@D) && source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT \
		&& git archive -o "$$source/tree.tar" $(FIRST_RELEASE) && tar -xf "$$source/tree.tar" -C "$$source" \
		&& cp "$$source/examples/web/muster.yaml" $(@D) \
		&& go build -C "$$source" -ldflags '-s -w' -tags $(LAMBDA_TAGS) -o $(abspath $@) ./functions/lambda

bench: build bin/bench/release/bootstrap ## the targets of docs/performance.md, failing on a miss; ONLY='warm|lambda' picks parts
	$(MAKE) package-aws RULES=examples/web/muster.yaml MUSTER=bin/muster DIST=bin/bench/web RELEASE_FLAGS= \
		LAMBDA_PLATFORM=$$(go env GOOS)/$$(go env GOARCH)
	go build -ldflags '-s -w' -tags $(TAGS),lambda.norpc -o bin/bench/ ./infra/bench ./infra/bench/cmd/...
	bin/bench/bench -only '$(ONLY)'

lint: ## golangci-lint on all code, and the type check
	go build ./...
	go vet ./...
	go vet -tags $(LAMBDA_TAGS) ./functions/lambda ./shared/muster
	go vet -tags $(LAMBDA_TAGS),no_ecs_instance,no_lambda_invoke,no_sns_publish ./functions/lambda
	"$$($(LABTOOL) path golangci-lint)" run

-include infra/deploy.mk
