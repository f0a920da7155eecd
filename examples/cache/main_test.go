package main

import (
	"strings"
	"testing"
)

func TestOneReplicaRebuilds(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), "mem://example", &out); err != nil {
		t.Fatal(err)
	}
	if strings.Count(out.String(), " rebuilds ") != 1 || strings.Count(out.String(), " served ") != 5 {
		t.Errorf("want 1 rebuild and 5 replicas in:\n%s", &out)
	}
}
