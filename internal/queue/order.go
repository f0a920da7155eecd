package queue

import (
	"cmp"
	"slices"
	"strings"
)

// Conflict reports whether two kinds cannot hold one lock together.
func Conflict(a, b Kind) bool {
	return a != Read || b != Read
}

// compare puts wrapped numbers first, as Curator does: their owners may have
// entered. Equal numbers come from a downgrade, whose write node leads.
func compare(a, b Node) int {
	if a.Seq != b.Seq {
		return cmp.Compare(a.Seq, b.Seq)
	}
	return cmp.Or(cmp.Compare(b.Kind, a.Kind), strings.Compare(a.Name, b.Name))
}

// Place is where a node stands among its siblings.
type Place struct {
	Present   bool   // the node is in the listing
	Blocker   string // the nearest conflicting node ahead; "" if there is none
	First     string // the head of the queue, if Blocker is set
	Contended bool   // a conflicting node is behind
}

// Granted reports whether the node holds the lock.
func (p Place) Granted() bool { return p.Present && p.Blocker == "" }

// Locate finds the place of own, a read, write or mutex node, in a listing.
func Locate(children []string, own Node) Place {
	var place Place
	var first, blocker Node
	for _, name := range children {
		other, ok := Parse(name)
		switch {
		case name == own.Name:
			place.Present = true
		case !ok || other.Kind == Lease:
		case other.Seq > own.Seq:
			place.Contended = place.Contended || Conflict(own.Kind, other.Kind)
		default:
			if first.Name == "" || compare(other, first) < 0 {
				first = other
			}
			if Conflict(own.Kind, other.Kind) && (blocker.Name == "" || compare(other, blocker) > 0) {
				blocker = other
			}
		}
	}
	if blocker.Name != "" {
		place.Blocker, place.First = blocker.Name, first.Name
	}
	return place
}

// LocateLease finds the place of a semaphore's lease. Order plays no part, and
// every child counts, as it does for Curator.
func LocateLease(children []string, own string, limit int) Place {
	place := Place{Present: slices.Contains(children, own)}
	if len(children) > limit {
		for _, name := range children { // in case no other child is a lock node
			if name != own {
				place.Blocker = name
				break
			}
		}
		if line := Line(children); len(line) > 0 && line[0].Name != own {
			place.Blocker = line[0].Name
		}
		place.First = place.Blocker
	}
	return place
}

// Line returns the lock nodes of a listing, in the order in which they are served.
func Line(children []string) []Node {
	var line []Node
	for _, name := range children {
		if n, ok := Parse(name); ok {
			line = append(line, n)
		}
	}
	slices.SortFunc(line, compare)
	return line
}

// Holders counts the nodes at the head of a line that hold the lock.
func Holders(line []Node) int {
	for i := 1; i < len(line); i++ {
		if Conflict(line[0].Kind, line[i].Kind) {
			return i
		}
	}
	return len(line)
}
