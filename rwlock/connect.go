package rwlock

import (
	"errors"
	"slices"
	"time"

	"github.com/zkguard/zkguard/internal/store"
)

func disconnected(results []store.Result) bool {
	return slices.ContainsFunc(results, func(r store.Result) bool { return errors.Is(r.Err, store.ErrDisconnected) })
}

// connect waits for a connection in the node's session, for as long as the
// node is wanted. Meanwhile it fails the callers that have waited too long.
func (n *node) connect() (store.Status, error) {
	l := n.lane
	for {
		status := l.client.store.Status()
		if status.Conn != nil {
			return status, n.adopt(status.Conn)
		}
		wait := l.failUnserved(status)
		l.mu.Lock()
		wanted, isLeaving := n.wanted(), n.state == leaving
		l.mu.Unlock()
		if !wanted {
			return status, errUnwanted
		}
		if isLeaving {
			n.reportRemoval(nil) // no caller waits for a server to come back
		}
		select {
		case <-status.Changed:
		case <-n.nudged:
		case <-time.After(wait):
		case <-l.client.done:
			return status, ErrClosed
		}
	}
}

// adopt moves the node to conn, unless its session has ended.
func (n *node) adopt(conn store.Conn) error {
	if n.conn != nil && n.conn != conn {
		if n.conn.Session() != conn.Session() {
			return store.ErrExpired
		}
		n.lane.update(func(time.Time) {
			affected := &n.holders
			if n.state == queued {
				affected = &n.lane.waiters
			}
			for h := range affected.all {
				h.observe(Reconnected, nil)
			}
		})
	}
	n.conn = conn
	return nil
}

// send makes one attempt at ops. It returns results unless nothing was sent.
func (n *node) send(ops ...store.Op) ([]store.Result, error) {
	status, err := n.connect()
	if err != nil {
		return nil, err
	}
	results := status.Conn.Do(ops...)
	if disconnected(results) {
		<-status.Changed
		return results, store.ErrDisconnected
	}
	return results, nil
}

// ask sends ops that can be repeated until they are answered.
func (n *node) ask(ops ...store.Op) ([]store.Result, error) {
	for {
		if results, err := n.send(ops...); !errors.Is(err, store.ErrDisconnected) {
			return results, err
		}
	}
}

// askOne is ask for one op, whose own error it also returns.
func (n *node) askOne(op store.Op) (store.Result, error) {
	results, err := n.ask(op)
	if err != nil {
		return store.Result{}, err
	}
	return results[0], results[0].Err
}
