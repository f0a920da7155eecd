package queue

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/zkguard/zkguard/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m, 300) }

const id = "0f8fad5b-d9cb-469f-a165-70867728950e"

var names = []struct {
	name      string
	kind      Kind // 0 for no lock node
	seq       int64
	exhausted bool
}{
	{"_c_" + id + "-__WRIT__0000000007", Write, 7, false},
	{"_c_" + id + "-__READ__0000000000", Read, 0, false},
	{"_c_" + id + "-lock-0000000012", Mutex, 12, false},
	{"_c_" + id + "-lease-0000000003", Lease, 3, false},
	{"_c_0f8fad5bd9cb469fa16570867728950e-lock-0000000001", Mutex, 1, false}, // go-zookeeper
	{"0f8fad5bd9cb469fa16570867728950e__lock__0000000002", Write, 2, false},  // kazoo
	{"0f8fad5bd9cb469fa16570867728950e__rlock__0000000003", Read, 3, false},  // kazoo
	{"lock-0000000004", Mutex, 4, false},
	{"lock-__READ__0000000005", Read, 5, false},

	{"lock-2147483646", Mutex, math.MaxInt32 - 1, false},
	{"lock-2147483647", Mutex, math.MaxInt32, true},
	{"lock--2147483648", Mutex, math.MinInt32, true},
	{"__WRIT__-2147483648", Write, math.MinInt32, true},
	{"lock--000000001", Mutex, -1, true},

	{name: ""},
	{name: "0"},
	{name: "0000000001"},
	{name: "locks"},
	{name: "leases"},
	{name: "lock_01"},
	{name: "lock-1"},
	{name: "lock-000000001"},
	{name: "lock-00000000001"},
	{name: "lock-+000000001"},
	{name: "lock-00000_0001"},
	{name: "lock-0000000001x"},
	{name: "__read__0000000001"},
	{name: "order-0000000001"},
}

func TestParse(t *testing.T) {
	for _, want := range names {
		got, ok := Parse(want.name)
		if ok != (want.kind != 0) || got.Kind != want.kind || got.Seq != want.seq || got.Exhausted() != want.exhausted {
			t.Errorf("got %+v, %v, exhausted %v; want %+v", got, ok, got.Exhausted(), want)
		}
	}
}

func TestNamesAreCurators(t *testing.T) {
	for _, want := range names[:4] {
		if got := Name(Prefix(id, want.kind), want.seq); got != want.name {
			t.Errorf("got %q, want %q", got, want.name)
		}
	}
}

func TestEveryNumberThatAServerAppendsIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kind, seq := rapid.SampledFrom([]Kind{Read, Write, Mutex, Lease}).Draw(t, "kind"), rapid.Int32().Draw(t, "seq")
		name := Prefix(id, kind) + fmt.Sprintf("%010d", seq)
		if got, _ := Parse(name); got != (Node{name, kind, int64(seq)}) {
			t.Fatalf("%q is read as %+v", name, got)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range names {
		f.Add(seed.name)
	}
	kinds := map[string]Kind{"__READ__": Read, "__rlock__": Read, "__WRIT__": Write, "__lock__": Write, "lock-": Mutex, "lease-": Lease}
	grammar := regexp.MustCompile(`(__READ__|__rlock__|__WRIT__|__lock__|lock-|lease-)(\d{10}|-\d{9,10})$`)
	f.Fuzz(func(t *testing.T, name string) {
		var want Node
		match := grammar.FindStringSubmatch(name)
		if match != nil {
			seq, _ := strconv.ParseInt(match[2], 10, 64)
			want = Node{name, kinds[match[1]], seq}
		}
		if got, ok := Parse(name); got != want || ok != (match != nil) {
			t.Fatalf("Parse(%q) = %+v, %v; want %+v", name, got, ok, want)
		}
	})
}
