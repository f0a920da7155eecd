.PHONY: test lint soak soak-scale soak-fence bench bench-cost bench-adapters bench-cli jaeger deps

# Tests mostly wait on servers, so more of them run at once than there are cores.
test: deps
	go test -race -timeout 9m -p 4 -parallel 8 ./...

lint:
	go vet ./...
	internal/scripts/golangci-lint.sh run ./...

# About ten minutes. SOAK passes flags: make soak SOAK='-only=history -seed=7', or SOAK=-h to list them.
soak: deps
	go run ./internal/chaos $(SOAK)

soak-scale: deps
	go test -count 1 -timeout 30m -v -run TestScale ./internal/hazards -hazards.full

soak-fence: deps
	go test -count 1 -timeout 30m -v -parallel 8 ./adapters/internal/proof -commits 10000 -freezes 50

# BENCH passes flags: make bench BENCH='-run cold', or BENCH=-h to list them.
bench: deps
	go run ./internal/bench $(BENCH)

bench-cost:
	go test -run '^$$' -bench . -cpu 1,2 .

bench-adapters: deps
	go run ./adapters/internal/bench

bench-cli: deps
	go test -run '^$$' -bench BenchmarkRun -benchtime 200x ./cmd/zkguard
	go test -run '^$$' -bench BenchmarkStatus -benchtime 5x ./cmd/zkguard

jaeger: deps
	go build -C internal/jaeger -o ../../bin/jaeger github.com/jaegertracing/jaeger/cmd/jaeger
	go test -race -tags jaeger -count 1 -timeout 5m -run TestTheStoryInJaeger -v ./examples/jaeger

deps:
	@internal/scripts/deps.sh
