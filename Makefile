.PHONY: test lint soak deps

# Tests mostly wait on servers, so more of them run at once than there are cores.
test: deps
	go test -race -timeout 9m -p 4 -parallel 8 ./...

lint:
	go vet ./...
	scripts/golangci-lint.sh run ./...

# About ten minutes. SOAK passes flags: make soak SOAK='-only=history -seed=7', or SOAK=-h to list them.
soak: deps
	go run ./internal/chaos $(SOAK)

deps:
	@scripts/deps.sh
