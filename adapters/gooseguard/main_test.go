package gooseguard_test

import (
	"testing"

	"github.com/zkguard/zkguard/internal/dbtest"
)

// This package shares its tests with its sibling: see ../internal/migration.
func TestMain(m *testing.M) { dbtest.RunExamples(m) }
