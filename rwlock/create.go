package rwlock

import (
	"errors"
	"hash/maphash"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/zkguard/zkguard/internal/nodedata"
	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// parentCache remembers, in fixed space, paths that existed a while ago. A
// wrong guess either way only costs a request.
type parentCache [1 << 14]atomic.Uint32

var errNotFresh = errors.New("the parent cannot be made along with the node")

var parentSeed = maphash.MakeSeed()

// remember notes path, and reports whether it was known.
func (c *parentCache) remember(path string) bool {
	hash := maphash.String(parentSeed, path)
	mark := uint32(hash>>32) | 1
	return c[hash%uint64(len(c))].Swap(mark) == mark
}

// create makes the node, and returns a listing that was sent right behind it.
func (n *node) create() (listing store.Result, err error) {
	l := n.lane
	owner := n.maker.owner()
	owner.Hot = n.hot
	create := store.Op{Verb: store.CreateSequential, Path: l.path + "/" + n.prefixes[0], Data: nodedata.Encode(owner)}
	var checks []store.Op
	if l.gate != nil {
		checks = []store.Op{{Verb: store.Check, Path: l.gate.node.path, Version: store.AnyVersion}}
	}

	if old := n.replaces; old != nil {
		n.replaces = nil
		listing, err = n.tryCreate(nil, multi(store.Op{Verb: store.Delete, Path: old.path, Version: store.AnyVersion}, create))
		if err == nil {
			old.forget()
			old.reportRemoval(nil)
			return listing, nil
		}
		old.unsure = n.unsure
		old.remove()
		if n.unsure {
			return listing, err
		}
	}

	if !l.client.parents.remember(l.path) {
		if listing, err = n.tryFresh(checks, create); !errors.Is(err, errNotFresh) {
			return listing, err
		}
	}
	if checks != nil {
		create = multi(checks[0], create)
	}
	var parents []string
	// A server may reap an empty parent at any moment, so go on until the node is made.
	for n.stillWanted() {
		if listing, err = n.tryCreate(parents, create); !errors.Is(err, store.ErrNoNode) {
			return listing, err
		}
		if err := n.checkGate(); err != nil {
			return listing, err
		}
		parents = ancestry(l.path)
	}
	return listing, errUnwanted
}

// tryFresh makes the node and its parent in one commit. A node made with its
// parent is its only child, so that needs no listing.
func (n *node) tryFresh(ops []store.Op, create store.Op) (listing store.Result, err error) {
	l := n.lane
	if n.maker.isGate {
		ops = append(ops, store.Op{Verb: store.CreateContainer, Path: path.Dir(l.path)})
	}
	results, err := n.send(multi(append(ops, store.Op{Verb: store.CreateContainer, Path: l.path}, create)...))
	if err != nil {
		n.unsure = results != nil
		return listing, err
	}
	if results[0].Err != nil {
		return listing, errNotFresh
	}
	name := queue.Name(n.prefixes[0], 0)
	n.made(l.path+"/"+name, results[0].Zxid)
	return store.Result{Children: []string{name}}, nil
}

func (n *node) made(path string, czxid int64) {
	n.lane.mu.Lock()
	defer n.lane.mu.Unlock()
	n.path, n.token = path, czxid
}

// tryCreate sends the parents' creation, the node's and a listing together.
func (n *node) tryCreate(parents []string, create store.Op) (listing store.Result, err error) {
	l := n.lane
	ops := make([]store.Op, 0, len(parents)+2)
	for _, parent := range parents {
		ops = append(ops, store.Op{Verb: store.CreateContainer, Path: parent})
	}
	results, err := n.send(append(ops, create, store.Op{Verb: store.List, Path: l.path})...)
	if results == nil {
		return listing, err
	}
	created := results[len(parents)]
	switch {
	case created.Err == nil:
		n.made(created.Path, created.Zxid)
		return results[len(parents)+1], nil
	case err != nil:
		n.unsure = true
		return listing, err
	case errors.Is(created.Err, store.ErrNoNode):
		// Creating an ancestor that exists can be denied too, so the refusal
		// that counts is the last one before the path breaks off.
		for i, parent := range slices.Backward(parents) {
			if err := results[i].Err; err == nil || errors.Is(err, store.ErrExists) {
				break
			} else if !errors.Is(err, store.ErrNoNode) {
				return listing, n.unlessPresent(parent, err)
			}
		}
	}
	return listing, at(l.path, created.Err)
}

// unlessPresent returns the refusal to create a parent, if the parent is indeed missing.
func (n *node) unlessPresent(parent string, refusal error) error {
	got, err := n.ask(store.Op{Verb: store.Get, Path: parent})
	switch {
	case err != nil:
		return err
	case errors.Is(got[0].Err, store.ErrNoNode), errors.Is(refusal, store.ErrDenied) && got[0].Err != nil:
		return at(parent, refusal)
	}
	return store.ErrNoNode
}

// checkGate finds out whether a lease failed because its inner mutex is gone.
func (n *node) checkGate() error {
	gate := n.lane.gate
	if gate == nil {
		return nil
	}
	_, err := n.askOne(store.Op{Verb: store.Get, Path: gate.node.path})
	if errors.Is(err, store.ErrNoNode) {
		gate.lane.update(func(time.Time) { gate.lane.lose(gate.node, errNodeGone) })
		return errGateLost
	}
	return err
}

func multi(ops ...store.Op) store.Op { return store.Op{Verb: store.Multi, Ops: ops} }

// ancestry returns /a, /a/b and /a/b/c for /a/b/c.
func ancestry(path string) []string {
	var paths []string
	for i := 1; i < len(path); i++ {
		if path[i] == '/' {
			paths = append(paths, path[:i])
		}
	}
	return append(paths, path)
}
