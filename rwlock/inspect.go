package rwlock

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/zkguard/zkguard/internal/keys"
	"github.com/zkguard/zkguard/internal/nodedata"
	"github.com/zkguard/zkguard/internal/store"
)

// KeyState is a key with those who hold it or wait for it.
type KeyState struct {
	Key          string
	Participants []Participant
}

// Inspect returns a key's holders and then its waiters, in order, those of other
// kinds of client included. Callers that share a node appear as one. It creates nothing.
func (c *Client) Inspect(ctx context.Context, key string) ([]Participant, error) {
	participants, _, err := c.inspect(ctx, key)
	return participants, err
}

func (c *Client) inspect(ctx context.Context, key string) ([]Participant, *survey, error) {
	dir, err := c.Path(key)
	if err != nil {
		return nil, nil, err
	}
	s := newSurvey(c)
	if err := s.read(ctx, dir, false); err != nil {
		return nil, nil, &Error{Key: keys.Trim(key), Err: err}
	}
	return s.participants(dir), s, nil
}

// List returns, sorted, every key at or below prefix that has a holder or a
// waiter; "" stands for all keys. It passes over what it may not read below prefix.
func (c *Client) List(ctx context.Context, prefix string) ([]KeyState, error) {
	top := cmp.Or(c.dsn.Root, "/")
	if keys.Trim(prefix) != "" {
		var err error
		if top, err = c.Path(prefix); err != nil {
			return nil, err
		}
	}
	s := newSurvey(c)
	if err := s.read(ctx, top, true); err != nil {
		return nil, &Error{Key: prefix, Err: err}
	}
	var states []KeyState
	for _, dir := range slices.Sorted(maps.Keys(s.lines)) {
		if parent := path.Dir(dir); s.isSemaphore(parent) && (path.Base(dir) == gateDir || path.Base(dir) == leaseDir) {
			continue
		}
		key, isKey := strings.CutPrefix(dir, c.dsn.Root+"/")
		if participants := s.participants(dir); isKey && len(participants) > 0 {
			states = append(states, KeyState{Key: key, Participants: participants})
		}
	}
	return states, nil
}

// Revoke asks a key's present holders to leave, as Curator's Revoker does. It
// does not wait for them, and only those that are revocable take notice.
func (c *Client) Revoke(ctx context.Context, key string) error {
	participants, s, err := c.inspect(ctx, key)
	if err != nil {
		return err
	}
	var ops []store.Op
	for _, p := range participants {
		if p.Holding {
			ops = append(ops, store.Op{Verb: store.Set, Path: p.Node, Data: nodedata.Revoked(s.nodes[p.Node].Data), Version: store.AnyVersion})
		}
	}
	results, err := c.ask(ctx, ops...)
	for i, result := range results {
		if !errors.Is(result.Err, store.ErrNoNode) {
			err = cmp.Or(err, at(ops[i].Path, result.Err))
		}
	}
	if err != nil {
		return &Error{Key: keys.Trim(key), Err: err}
	}
	return nil
}
