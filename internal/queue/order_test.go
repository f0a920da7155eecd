package queue

import (
	"math"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// model is a lock's queue in order of arrival. It needs neither names nor numbers to know who waits.
type model []Node

func (m model) place(i int) Place {
	place := Place{Present: true}
	for j, other := range m {
		switch {
		case j == i, m[i].Kind == Read && other.Kind == Read:
		case j < i:
			place.Blocker, place.First = other.Name, m[0].Name
		default:
			place.Contended = true
		}
	}
	return place
}

// listing returns the children as a server might: in any order, among others that are no contenders.
func (m model) listing(t *rapid.T, others ...string) []string {
	for _, n := range m {
		others = append(others, n.Name)
	}
	return rapid.Permutation(others).Draw(t, "listing")
}

func TestTheRulesAgreeWithAQueueInOrderOfArrival(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m model
		seq := rapid.SampledFrom([]int64{0, 999_999_990, math.MaxInt32 - 10_000}).Draw(t, "first number")
		ids := rapid.StringMatching(`[0-9a-f]{2}`) // so that names sort in no useful order
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				kind := rapid.SampledFrom([]Kind{Read, Write, Mutex}).Draw(t, "kind")
				m = append(m, Node{Name(Prefix(ids.Draw(t, "id"), kind), seq), kind, seq})
				seq += rapid.Int64Range(1, 3).Draw(t, "gap")
			},
			"leave": func(t *rapid.T) {
				if len(m) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(m)-1).Draw(t, "who")
				m = slices.Delete(m, i, i+1)
			},
			"downgrade": func(t *rapid.T) {
				if len(m) == 0 || m[0].Kind != Write {
					t.Skip()
				}
				m[0] = Node{Name(Prefix(ids.Draw(t, "id"), Read), m[0].Seq), Read, m[0].Seq}
			},
			"": func(t *rapid.T) { m.check(t, m.listing(t, "0", "locks", "lock_01")) },
		})
	})
}

func (m model) check(t *rapid.T, children []string) {
	holders := 0
	for i, own := range m {
		got := Locate(children, own)
		if want := m.place(i); got != want {
			t.Fatalf("%s: got %+v, want %+v", own.Name, got, want)
		}
		if got.Granted() {
			holders++
		}
	}
	if line := Line(children); !slices.Equal(line, []Node(m)) || Holders(line) != holders {
		t.Fatalf("the line is %v with %d holders, want %v with %d", line, Holders(line), m, holders)
	}
	if gone := (Node{Name(Prefix(id, Read), 0), Read, 0}); Locate(children, gone).Granted() {
		t.Fatalf("a node that is not listed is granted")
	}
}

// Numbers repeat and wrap once a counter has run out, and Curator's downgrade repeats one.
func TestConflictingNodesAreNeverBothGrantedWhateverTheirNumbers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m model
		for i := range rapid.IntRange(2, 5).Draw(t, "nodes") {
			kind := rapid.SampledFrom([]Kind{Read, Write, Mutex}).Draw(t, "kind")
			seq := rapid.SampledFrom([]int64{0, 1, math.MaxInt32, math.MinInt32, -1}).Draw(t, "seq")
			m = append(m, Node{Name(Prefix(strconv.Itoa(i), kind), seq), kind, seq})
		}
		children := m.listing(t)
		granted := slices.DeleteFunc(m, func(n Node) bool { return !Locate(children, n).Granted() })
		if len(granted) > 1 && slices.ContainsFunc(granted, func(n Node) bool { return n.Kind != Read }) {
			t.Fatalf("granted together: %v", granted)
		}
	})
}

func TestAWriterWaitsForBothNodesOfCuratorsDowngrade(t *testing.T) {
	write, read, next := Name(Prefix("b", Write), 4), Name(Prefix("a", Read), 4), Node{Name(Prefix("c", Write), 5), Write, 5}
	for _, ahead := range [][]string{{write, read}, {write}, {read}} {
		if place := Locate(append(ahead, next.Name), next); place.Granted() || place.First != ahead[0] {
			t.Errorf("behind %v: got %+v", ahead, place)
		}
	}
}

func TestALeaseDoesNotBlockALock(t *testing.T) {
	own := Node{Name(Prefix(id, Write), 1), Write, 1}
	if place := Locate([]string{Name(Prefix(id, Lease), 0), own.Name, Name(Prefix(id, Lease), 2)}, own); place != (Place{Present: true}) {
		t.Errorf("got %+v", place)
	}
}

func TestALeaseIsGrantedByCountAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m model
		for seq := range rapid.Int64Range(1, 6).Draw(t, "leases") {
			m = append(m, Node{Name(Prefix(rapid.StringMatching(`[a-f]`).Draw(t, "id"), Lease), seq), Lease, seq})
		}
		children := m.listing(t, []string{"nested", "keys"}[:rapid.IntRange(0, 2).Draw(t, "other children")]...)
		own, limit := rapid.SampledFrom(m).Draw(t, "own"), rapid.IntRange(1, 6).Draw(t, "limit")
		switch place := LocateLease(children, own.Name, limit); {
		case place.Granted() != (len(children) <= limit):
			t.Fatalf("got %+v", place)
		case place.Granted():
		case place.Blocker == own.Name || !slices.Contains(children, place.Blocker):
			t.Fatalf("it waits for %q", place.Blocker)
		case own != m[0] && place.Blocker != m[0].Name:
			t.Fatalf("it blames %q, not the oldest lease", place.Blocker)
		}
		if LocateLease(children, "gone", limit).Granted() {
			t.Fatalf("a lease that is not listed is granted")
		}
	})
}
