package rwlock

import (
	"context"
	"errors"
	"time"
)

// Handle is one hold of a lock. Its methods are safe for concurrent use.
type Handle struct {
	key      string
	opts     Options
	isGate   bool // a semaphore's inner mutex, which no user sees
	lane     *lane
	gateNode *node // the inner mutex's node that a lease came through

	// Guarded by lane.mu.
	mode           Mode
	state          handleState
	prev, next     *Handle // in lane.waiters, then in node.holders
	arrived, since time.Time
	wake           chan struct{} // gets one value when a wait is over
	node           *node
	blocker        party
	err            error // why the wait failed, or how the hold was lost
	lost           chan struct{}
	delaysClose    bool
}

type handleState uint8

const (
	waiting handleState = iota
	holding
	ended
)

// Token returns the fencing token. A semaphore with a limit above 1 has none.
func (h *Handle) Token() (int64, bool) {
	return h.node.token, h.lane.limit <= 1
}

// Blocker returns whoever kept the caller waiting longest, or nil if nobody did.
// It is known until the hold is released.
func (h *Handle) Blocker() *Participant {
	h.lane.mu.Lock()
	defer h.lane.mu.Unlock()
	return describe(h.blocker)
}

// Err returns an error that wraps ErrLockLost if the hold is or was lost. It
// reads the clock, so it is right even in a process that was just frozen.
func (h *Handle) Err() error {
	h.lane.mu.Lock()
	defer h.lane.mu.Unlock()
	h.checkLease(time.Now())
	return h.err
}

// Lost returns a channel that is closed when the hold is lost, which is before
// the server can give the lock to anyone else.
func (h *Handle) Lost() <-chan struct{} {
	h.lane.mu.Lock()
	defer h.lane.mu.Unlock()
	h.checkLease(time.Now())
	if h.lost == nil {
		h.lost = make(chan struct{})
		if h.err != nil {
			close(h.lost)
		}
	}
	return h.lost
}

func (h *Handle) checkLease(now time.Time) {
	if h.state == holding {
		if err := h.node.lease.Err(now); err != nil {
			h.lane.lose(h.node, err)
			h.lane.advance(now)
		}
	}
}

// Retire keeps the hold's node from serving anyone else, so that the next
// holder gets a higher token. Call it before Release if the work failed.
func (h *Handle) Retire() {
	h.lane.mu.Lock()
	defer h.lane.mu.Unlock()
	if h.state == holding {
		h.lane.retire(h.node)
		h.lane.advance(time.Now())
	}
}

// Release ends the hold, and returns an error that wraps ErrLockLost if it was
// lost. Unless the key is hot or the connection is down, a node that nobody
// else uses is gone by then. Releasing again does nothing.
func (h *Handle) Release() error { return h.ReleaseContext(context.Background()) }

// ReleaseContext is Release, but stops waiting for the node to go when ctx ends. It goes all the same.
func (h *Handle) ReleaseContext(ctx context.Context) error {
	leaving, err := h.release()
	if h.gateNode != nil {
		_ = h.gateNode.awaitRemoval(ctx, nil) // the inner mutex guards nothing by now
	}
	if leaving == nil || err != nil {
		return err
	}
	if err = leaving.awaitRemoval(ctx, nil); err == nil {
		return nil
	}
	if errors.Is(err, errNodeGone) {
		h.lane.client.losses.Add(1)
		err = because(ErrLockLost, err)
	}
	return &Error{Key: h.key, Err: err}
}

// release returns the hold's node if the caller should see it gone.
func (h *Handle) release() (leaving *node, err error) {
	l := h.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.state != holding {
		return nil, h.err
	}
	now := time.Now()
	h.checkLease(now)
	l.dismiss(h, now)
	l.advance(now)
	if n := h.node; n.spent() && !n.hot {
		leaving = n
	}
	return leaving, h.err
}

func (h *Handle) observe(event Event, err error) {
	// Whoever holds a gate still waits, and hears of that through the lease.
	if h.opts.Observer != nil && (!h.isGate || h.state == waiting) {
		h.opts.Observer.Observe(event, err)
	}
}
