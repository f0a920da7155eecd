package rwlock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/zkguard/zkguard/internal/store"
)

// ask sends ops that can be repeated, on behalf of a caller who has no node.
func (c *Client) ask(ctx context.Context, ops ...store.Op) ([]store.Result, error) {
	for began := time.Now(); ; {
		if c.closed.Load() {
			return nil, ErrClosed
		}
		if err := ContextError(ctx); err != nil {
			return nil, err
		}
		status := c.store.Status()
		answer := make(chan []store.Result, 1)
		var unserved <-chan time.Time
		if status.Conn != nil {
			go func() { answer <- status.Conn.Do(ops...) }()
		} else {
			left, err := c.connectWait(status, began, time.Now())
			if err != nil {
				return nil, err
			}
			unserved = time.After(left)
		}
		select {
		case results := <-answer:
			if !disconnected(results) {
				return results, nil
			}
			<-status.Changed
		case <-status.Changed:
		case <-unserved:
		case <-ctx.Done():
		case <-c.closing:
		}
	}
}

// Ping waits until a quorum of servers has answered, and checks that the DSN's path may be read.
func (c *Client) Ping(ctx context.Context) error {
	root := cmp.Or(c.dsn.Root, "/")
	results, err := c.ask(ctx, multi(store.Op{Verb: store.Check, Path: root, Version: store.AnyVersion}))
	if err == nil && !errors.Is(results[0].Err, store.ErrNoNode) {
		err = at(root, results[0].Err)
	}
	if err != nil {
		return &Error{Err: err}
	}
	return nil
}
