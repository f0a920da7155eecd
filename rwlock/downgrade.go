package rwlock

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/google/uuid"

	"github.com/zkguard/zkguard/internal/nodedata"
	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// Downgrade turns a write hold into a read hold with the same token, and lets
// no writer in between. From the call on the caller must only read, even if
// ctx ends before the server has answered.
func (h *Handle) Downgrade(ctx context.Context) error {
	l := h.lane
	answer := make(chan error, 1)
	l.update(func(time.Time) {
		if h.state != holding || h.mode != Write {
			answer <- errors.New("only a write lock that is held can be downgraded")
			return
		}
		l.count(Write, -1)
		l.count(Read, 1)
		h.mode, h.node.downgrade = Read, answer
		l.retire(h.node)
		h.node.nudge()
	})
	var err error
	select {
	case err = <-answer:
	case <-h.Lost():
	case <-ctx.Done():
		err = ContextError(ctx)
	}
	if lost := h.Err(); lost != nil || err == nil {
		return lost
	}
	return &Error{Key: h.key, Err: err}
}

// becomeReader swaps the write node for a read node with the same number.
func (n *node) becomeReader() error {
	l := n.lane
	own, _ := queue.Parse(path.Base(n.path))
	prefix := queue.Prefix(uuid.NewString(), queue.Read)
	reader := l.path + "/" + queue.Name(prefix, own.Seq)
	var owner nodedata.Owner
	l.update(func(time.Time) {
		n.prefixes, n.hot = append(n.prefixes, prefix), false
		if h := n.holders.first; h != nil {
			owner, n.named = h.owner(), h
			owner.Since = h.since.UnixMilli()
		}
	})

	n.unsure = true
	err := n.swap(reader, owner)
	if errors.Is(err, store.ErrDenied) { // the write node stands, and still excludes
		l.update(func(time.Time) { n.answerDowngrade(at(l.path, err)) })
		return nil
	} else if err != nil {
		return err
	}
	n.unsure = false
	l.update(func(time.Time) {
		n.path, n.mode, n.self = reader, Read, nil
		n.answerDowngrade(nil)
	})
	return nil
}

func (n *node) swap(reader string, owner nodedata.Owner) error {
	for {
		owner.Revoked, owner.Token = n.revoked, n.token
		// If a reply is lost, the repeat finds the read node already there.
		_, err := n.askOne(multi(
			store.Op{Verb: store.CreateEphemeral, Path: reader, Data: nodedata.Encode(owner)},
			store.Op{Verb: store.Delete, Path: n.path, Version: n.version}))
		if errors.Is(err, store.ErrExists) {
			return nil
		} else if !errors.Is(err, store.ErrBadVersion) {
			return err
		}
		if err := n.watchSelf(); err != nil {
			return err
		}
	}
}

// answerDowngrade ends a pending Downgrade, if there is one. It needs lane.mu.
func (n *node) answerDowngrade(err error) {
	if n.downgrade != nil {
		n.downgrade <- err
		n.downgrade = nil
	}
}
