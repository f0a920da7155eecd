package rwlock

import (
	"context"
	"errors"
	"path"

	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// surveyBatch is how many reads are sent together. It stays below the 1,000
// outstanding requests at which a server throttles all its clients.
const surveyBatch = 500

// survey is what was read of a part of the tree. It is no snapshot: nodes come
// and go meanwhile.
type survey struct {
	client *Client
	lines  map[string][]queue.Node // by directory
	nodes  map[string]store.Result // by path
}

func newSurvey(c *Client) *survey {
	return &survey{client: c, lines: map[string][]queue.Node{}, nodes: map[string]store.Result{}}
}

// read gets the lock nodes of the key at top, or if deep is set of all keys at
// and below it. It fails if top may not be read.
func (s *survey) read(ctx context.Context, top string, deep bool) error {
	pending := []store.Op{{Verb: store.List, Path: top}}
	for len(pending) > 0 {
		batch := pending[:min(len(pending), surveyBatch)]
		pending = pending[len(batch):]
		results, err := s.client.ask(ctx, batch...)
		if err != nil {
			return err
		}
		for i, result := range results {
			switch op := batch[i]; {
			case errors.Is(result.Err, store.ErrNoNode):
			case op.Verb == store.Get:
				s.nodes[op.Path] = result
			case result.Err == nil:
				s.lines[op.Path] = queue.Line(result.Children)
				pending = append(pending, readsBelow(op.Path, result.Children, deep, op.Path == top)...)
			case op.Path == top:
				return at(op.Path, result.Err)
			}
		}
	}
	return nil
}

func readsBelow(dir string, children []string, deep, isTop bool) []store.Op {
	var ops []store.Op
	for _, child := range children {
		if _, isLock := queue.Parse(child); isLock {
			ops = append(ops, store.Op{Verb: store.Get, Path: path.Join(dir, child)})
		} else if deep || isTop && (child == leaseDir || child == gateDir) {
			ops = append(ops, store.Op{Verb: store.List, Path: path.Join(dir, child)})
		}
	}
	return ops
}

// describe returns the nodes of a line that still exist; the first few hold the lock.
func (s *survey) describe(dir string, line []queue.Node, holders int) []Participant {
	var all []Participant
	for i, n := range line {
		nodePath := path.Join(dir, n.Name)
		if got, exists := s.nodes[nodePath]; exists {
			all = append(all, *readParticipant(nodePath, got, i < holders))
		}
	}
	return all
}
