package main

import (
	"strings"
	"testing"
)

func TestEachMigrationIsAppliedOnce(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), "mem://example", &out); err != nil {
		t.Fatal(err)
	}
	if strings.Count(out.String(), " applied ") != 3 || strings.Count(out.String(), " is ready ") != 5 {
		t.Errorf("want 3 migrations and 5 replicas in:\n%s", &out)
	}
}
