.PHONY: test lint deps

# Tests mostly wait on servers, so more of them run at once than there are cores.
test: deps
	go test -race -timeout 9m -p 4 -parallel 8 ./...

lint:
	go vet ./...
	scripts/golangci-lint.sh run ./...

deps:
	@scripts/deps.sh
