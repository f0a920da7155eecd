// Package memory is a store in this process: a tree with sessions and watches.
package memory

import (
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zkguard/zkguard/internal/store"
)

// One counter serves all trees, so tokens rise for as long as the process lives.
var lastID atomic.Int64

type znode struct {
	data     []byte
	stat     store.Stat
	children map[string]struct{}
	nextSeq  int32
}

type tree struct {
	stores int // guarded by the registry's lock

	mu    sync.Mutex
	nodes map[string]*znode
	conns map[*conn]struct{}
}

func newTree() *tree {
	return &tree{
		nodes: map[string]*znode{"/": {children: map[string]struct{}{}}},
		conns: map[*conn]struct{}{},
	}
}

// apply runs one operation for c.
func (t *tree) apply(c *conn, op store.Op) store.Result {
	if op.Verb == store.Get || op.Verb == store.List {
		return t.read(c, op)
	}
	ops := op.Ops
	if op.Verb != store.Multi {
		ops = []store.Op{op}
	}
	// Checking first makes it atomic. The locks' steps depend on each other in
	// one way only: a node may go into the container made just before it.
	for i, op := range ops {
		if i > 0 && ops[i-1].Verb == store.CreateContainer && ops[i-1].Path == path.Dir(op.Path) {
			continue
		}
		if err := t.check(op); err != nil {
			return store.Result{Err: err}
		}
	}
	result := store.Result{Zxid: lastID.Add(1)}
	for _, op := range ops {
		switch op.Verb {
		case store.CreateContainer:
			result.Path = t.create(op, result.Zxid, 0)
		case store.CreateSequential, store.CreateEphemeral:
			result.Path = t.create(op, result.Zxid, c.session.id)
		case store.Delete:
			t.delete(op.Path)
		case store.Set:
			n := t.nodes[op.Path]
			n.data, n.stat.DataSize = op.Data, len(op.Data)
			n.stat.Version++
			t.fire(store.Get, op.Path)
		default:
		}
	}
	for _, op := range ops {
		if op.Verb == store.Delete {
			t.reap(path.Dir(op.Path))
		}
	}
	return result
}

func (t *tree) read(c *conn, op store.Op) store.Result {
	n := t.nodes[op.Path]
	if n == nil {
		return store.Result{Err: store.ErrNoNode}
	}
	result := store.Result{Stat: n.stat}
	if op.Verb == store.Get {
		result.Data = n.data
	} else {
		result.Children = slices.Collect(maps.Keys(n.children))
	}
	if op.Watch {
		result.Changed, _ = c.watches.Arm(store.Watch{Verb: op.Verb, Path: op.Path})
	}
	return result
}

func (t *tree) check(op store.Op) error {
	n := t.nodes[op.Path]
	switch op.Verb {
	case store.CreateContainer, store.CreateSequential, store.CreateEphemeral:
		if t.nodes[path.Dir(op.Path)] == nil {
			return store.ErrNoNode
		}
		if n != nil && op.Verb != store.CreateSequential {
			return store.ErrExists
		}
	default:
		switch {
		case n == nil:
			return store.ErrNoNode
		case op.Version != store.AnyVersion && op.Version != n.stat.Version:
			return store.ErrBadVersion
		case op.Verb == store.Delete && len(n.children) > 0:
			return store.ErrNotEmpty
		}
	}
	return nil
}

func (t *tree) create(op store.Op, zxid, owner int64) string {
	name, dir := op.Path, path.Dir(op.Path)
	parent := t.nodes[dir]
	if op.Verb == store.CreateSequential {
		name = fmt.Sprintf("%s%010d", name, parent.nextSeq)
	}
	if parent.nextSeq < math.MaxInt32 { // as ZooKeeper 3.8 does
		parent.nextSeq++
	}
	t.nodes[name] = &znode{
		data:     op.Data,
		stat:     store.Stat{Czxid: zxid, Created: time.Now(), Owner: owner, DataSize: len(op.Data)},
		children: map[string]struct{}{},
	}
	parent.children[path.Base(name)] = struct{}{}
	t.fire(store.List, dir)
	return name
}

func (t *tree) delete(name string) {
	dir := path.Dir(name)
	delete(t.nodes, name)
	delete(t.nodes[dir].children, path.Base(name))
	t.fire(store.Get, name)
	t.fire(store.List, name)
	t.fire(store.List, dir)
}

// reap removes containers that have become empty, at once, where a server takes a minute.
func (t *tree) reap(dir string) {
	for ; dir != "/" && t.nodes[dir] != nil && len(t.nodes[dir].children) == 0; dir = path.Dir(dir) {
		t.delete(dir)
	}
}

func (t *tree) fire(verb store.Verb, name string) {
	for c := range t.conns {
		c.watches.Fire(store.Watch{Verb: verb, Path: name})
	}
}

func (t *tree) deleteOwnedBy(session int64) {
	for name, n := range t.nodes {
		if n.stat.Owner == session {
			t.delete(name)
			t.reap(path.Dir(name))
		}
	}
}
