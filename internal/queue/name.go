// Package queue holds the rules of a lock's queue on the server: which names
// are contenders, their order, and who blocks whom. It has no I/O and no clock.
package queue

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Kind is what a node asks for.
type Kind uint8

// The kinds of node.
const (
	Read Kind = iota + 1
	Write
	Mutex
	Lease
)

// Curator's markers, which stand just before the sequence number.
var markers = [...]string{Read: "__READ__", Write: "__WRIT__", Mutex: "lock-", Lease: "lease-"}

var kindByMarker = [...]struct {
	marker string
	kind   Kind
}{
	{markers[Write], Write},
	{markers[Read], Read},
	{markers[Mutex], Mutex},
	{markers[Lease], Lease},
	{"__lock__", Write}, // kazoo
	{"__rlock__", Read}, // kazoo
}

// Node is a parsed child name.
type Node struct {
	Name string
	Kind Kind
	Seq  int64
}

// Prefix is a new node's name, short of the number that the server appends.
func Prefix(id string, kind Kind) string {
	return "_c_" + id + "-" + markers[kind]
}

// Name is the whole name of a node whose number is known.
func Name(prefix string, seq int64) string { return fmt.Sprintf("%s%010d", prefix, seq) }

// Parse reads a child's name. It reports false for a child that is no lock node.
func Parse(name string) (Node, bool) {
	// The server prints an int32 with %010d, so one that has wrapped may be wider.
	for _, width := range [...]int{10, 11} {
		cut := len(name) - width
		if cut < 0 {
			break
		}
		head, number := name[:cut], name[cut:]
		if number[0] == '+' || width == 11 && number[0] != '-' {
			continue
		}
		for _, m := range kindByMarker {
			if !strings.HasSuffix(head, m.marker) {
				continue
			}
			if seq, err := strconv.ParseInt(number, 10, 64); err == nil {
				return Node{Name: name, Kind: m.kind, Seq: seq}, true
			}
		}
	}
	return Node{}, false
}

// Exhausted reports whether the parent's counter had run out when n was made.
// Such numbers repeat or wrap, so they prove no order.
func (n Node) Exhausted() bool {
	return n.Seq < 0 || n.Seq >= math.MaxInt32
}
