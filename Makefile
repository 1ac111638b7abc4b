export CGO_ENABLED := 0

# One target for each of the five ways in which heddle multiplies matrices.
SIMULATED := sim:sm_61,sim:sm_70,sim:sm_75,sim:sm_80,sim:sm_90
PYTHON ?= python3
MODULES = $(dir $(shell find . -name go.mod -not -path './.*'))
PLATFORMS := linux-amd64 linux-arm64 windows-amd64 darwin-amd64 darwin-arm64
VERSION = $(shell sed -n 's/^const release = "\(.*\)"/\1/p' cmd/heddle/version.go)
STAMP = -X main.described=$(shell git describe --tags --always --dirty)

.PHONY: build dist api test test-slow test-race test-sim test-assembly test-ranks test-gpu bench fuzz lint cross

build: ## the heddle command
	go build -ldflags '$(STAMP)' -o heddle ./cmd/heddle

dist: $(PLATFORMS:%=dist-%) ## an archive for each platform, in dist/; dist-linux-amd64 builds one

# Git writes both kinds of archive, the same on every system, with the last commit's docs.
dist-%: export GOOS = $(word 1,$(subst -, ,$*))
dist-%: export GOARCH = $(word 2,$(subst -, ,$*))
dist-%:
	rm -rf dist/$*
	go build -trimpath -ldflags '-s -w $(STAMP)' -o dist/$*/ ./cmd/heddle
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/heddle | sort -u | \
		while read -r module dir; do printf '\n== %s\n\n' $$module; \
			(cd "$$dir" && notices=$$(ls | grep -E '^(LICENSE|COPYING|NOTICE)') && cat $$notices) || exit; done >dist/$*/THIRD_PARTY_LICENSES
	git archive --prefix heddle-$(VERSION)/ $$(printf ' --add-file %s' dist/$*/*) \
		-o dist/heddle-$(VERSION)-$*.$(if $(filter windows,$(GOOS)),zip,tar.gz) HEAD README.md CHANGELOG.md LICENSE docs
	rm -r dist/$*

api: ## adds what is new to the records in api/, and never removes a line
	go test ./test/compat ./cmd/heddle -count 1 -run '^TestRecordOf' -record

test: ## needs only Go
	go test ./...
	go test ./test/conformance -short -on $(SIMULATED)
	@command -v ptxas >/dev/null || echo "ptxas is not on PATH: the tests that assemble kernels were skipped"

test-slow: ## with ptxas and nvdisasm, this also assembles the 8B model's step for every target
	HEDDLE_SLOW=1 go test -timeout 40m ./...

# The packages that start goroutines or are shared by them. Where most tests are long
# and use one goroutine, those that do not are named.
test-race: export CGO_ENABLED := 1
test-race: ## under the race detector, which needs a C compiler
	go test -timeout 30m -race ./internal/ir ./internal/ptxsim ./jit ./jit/dist ./jit/internal/cpu ./jit/internal/cuda \
		./models/dataset ./models/tokenizer ./models/internal/gguf ./models/internal/hub ./models/score ./models/serve ./examples/service
	go test -race ./models ./models/internal/engine ./models/finetune -run 'Service|Generat|Overlap|Close|ManyAdapters'

test-sim: ## the whole conformance suite in the simulator
	go test -timeout 20m ./test/conformance -on $(SIMULATED)

test-assembly: ## the conformance suite's kernels through ptxas and nvdisasm 12.9
	@command -v ptxas nvdisasm
	go test -timeout 40m ./test/conformance -on ptxas

test-ranks: ## under the mpirun on PATH, or each that HEDDLE_TEST_MPIRUN lists; HEDDLE_TEST_DEVICE=cuda trains on the cards
	@test -n "$$HEDDLE_TEST_MPIRUN" || command -v mpirun
	go test -timeout 30m -count 1 -parallel 8 -v -run '^TestRanks' ./jit/dist ./cmd/heddle

test-gpu: ## the conformance suite on the first card; TARGET=sm_61 runs an older card's code on it
	go test -count 1 ./test/conformance -on cuda$(TARGET:%=:%)

bench: build ## heddle beside its peers, into the docs; ROWS="8b attention" measures only those again
	$(PYTHON) -m bench run $(ROWS)
	$(PYTHON) -m bench report --publish $(wildcard docs/bench.json) out/bench/bench.json

fuzz: ## every fuzz target in turn; minimising what it finds would take most of the time
	git grep -o '^func Fuzz[A-Za-z]*' | sed 's/:func / /' | while read file target; do \
		go test ./$$(dirname $$file) -run '^$$' -fuzz "^$$target\$$" -fuzztime 2m -fuzzminimizetime 0 || exit; \
	done

lint: ## needs golangci-lint 2
	for module in $(MODULES); do (cd $$module && go vet ./... && golangci-lint run ./...) || exit; done

cross: ## compiles everything for the other platforms, unoptimised to save time
	for platform in windows/amd64 darwin/arm64 linux/arm64; do \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -gcflags 'all=-N -l -dwarf=false' ./... || exit; \
	done
