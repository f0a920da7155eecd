package rwlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zkguard/zkguard/internal/chans"
	"github.com/zkguard/zkguard/internal/store"
)

const removalRetry = time.Second

// remove deletes the node, and goes on trying until it or its session is gone.
func (n *node) remove() {
	l := n.lane
	for {
		err := n.delete()
		if errors.Is(err, store.ErrExpired) || errors.Is(err, ErrClosed) {
			err = nil
		}
		if err == nil || errors.Is(err, errNodeGone) {
			n.forget()
			n.reportRemoval(err)
			return
		}
		err = fmt.Errorf("cannot delete a lock node under %q: %w", l.path, err)
		l.client.log.Error("lock node is stuck", "cause", err)
		n.reportRemoval(err)
		l.update(func(time.Time) { l.failWaiters(err) }) // they would wait behind it
		select {
		case <-time.After(removalRetry):
		case <-l.client.done:
			n.forget()
			return
		}
	}
}

// delete returns errNodeGone if somebody else had deleted the node.
func (n *node) delete() error {
	l := n.lane
	for n.path != "" || n.unsure {
		target, wasSure := n.path, !n.unsure
		if n.unsure {
			listing, err := n.askOne(store.Op{Verb: store.List, Path: l.path})
			if err != nil && !errors.Is(err, store.ErrNoNode) {
				return err
			}
			found := slices.IndexFunc(listing.Children, n.answersTo)
			if found < 0 {
				break
			}
			target = l.path + "/" + listing.Children[found]
		}
		results, err := n.send(store.Op{Verb: store.Delete, Path: target, Version: store.AnyVersion})
		if errors.Is(err, store.ErrDisconnected) {
			n.unsure = true
			continue
		} else if err != nil {
			return err
		}
		if err := results[0].Err; !errors.Is(err, store.ErrNoNode) {
			return err
		} else if wasSure {
			return errNodeGone
		}
	}
	return nil
}

// reportRemoval lets callers who wait for the node's removal go. Only its first call counts.
func (n *node) reportRemoval(err error) {
	if !chans.Closed(n.removed) {
		n.removalErr = err
		close(n.removed)
	}
}

// awaitRemoval waits until the node is gone or no server can be reached, for at most a connect timeout.
func (n *node) awaitRemoval(ctx context.Context, timeout <-chan time.Time) error {
	giveUp := time.NewTimer(n.lane.client.dsn.ConnectTimeout)
	defer giveUp.Stop()
	select {
	case <-n.removed:
		return n.removalErr
	case <-giveUp.C:
	case <-timeout:
	case <-ctx.Done():
	}
	return nil
}
