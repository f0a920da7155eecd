package rwlock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// The children of a semaphore's path, as Curator names them.
const gateDir, leaseDir = "locks", "leases"

const firstGateWait = 25 * time.Millisecond

// acquireLease takes the semaphore's inner mutex, the gate, and under it a lease.
func (c *Client) acquireLease(ctx context.Context, key string, limit int, opts Options) (*Handle, error) {
	for began := time.Now(); ; {
		gate, err := c.enterGate(ctx, key, limit, opts, began)
		if err != nil {
			return nil, err
		}
		// The lane releases the gate when its node is gone, so that an
		// abandoned lease is never counted by the next caller.
		l := &lane{client: c, id: "/" + uuid.NewString(), path: c.path(key) + "/" + leaseDir, limit: limit, gate: gate}
		h := &Handle{key: key, mode: Semaphore, opts: opts, arrived: began} // it is one wait
		gate.lane.update(func(time.Time) {
			l.blame.past, l.lastHeldUp = slices.Clone(gate.lane.blame.past), gate.lane.lastHeldUp
		})
		l.mu.Lock()
		c.lanes.Store(l.id, l)
		switch err := l.acquire(ctx, h); {
		case err == nil:
			h.gateNode, _ = gate.release() // the lease was counted, whatever became of the gate
			return h, nil
		case errors.Is(err, errGateLost):
			h.observe(Requeued, nil)
		default:
			if opts.Patience != WaitForHolders && errors.Is(err, ErrBusy) {
				gate.awaitDeparture(ctx, opts.Deadline)
			}
			return nil, err
		}
	}
}

// enterGate takes the inner mutex. Finding it taken does not mean that the
// semaphore is full, so a caller who waits for no holder counts the leases.
func (c *Client) enterGate(ctx context.Context, key string, limit int, opts Options, began time.Time) (*Handle, error) {
	enter := func(opts Options) (*Handle, error) {
		h := &Handle{key: key, mode: Mutex, opts: opts, isGate: true, arrived: began}
		return h, c.lockLane(key+"/"+gateDir).acquire(ctx, h)
	}
	gate, failure := enter(opts)
	if !errors.Is(failure, ErrBusy) || opts.Patience != WaitForIdle {
		return gate, failure
	}

	// Whoever is in the gate may be stuck there, so there is a limit.
	giveUp := began.Add(c.dsn.ConnectTimeout)
	if !opts.Deadline.IsZero() && opts.Deadline.Before(giveUp) {
		giveUp = opts.Deadline
	}
	limited, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	ask := func(ops ...store.Op) ([]store.Result, error) { return c.ask(limited, ops...) }
	opts.Patience = WaitForHolders
	for wait := firstGateWait; ; wait *= 2 {
		oldest, err := c.oldestLease(ask, c.path(key), limit)
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			if wait > firstGateWait && c.store.Status().Conn != nil {
				return nil, failure
			}
			err = c.unanswered()
		}
		if err != nil {
			return nil, &Error{Key: key, Err: err}
		} else if oldest != nil {
			return nil, &Error{Key: key, Err: ErrBusy, Blocker: oldest}
		}
		opts.Deadline = time.Now().Add(min(wait, time.Until(giveUp)))
		if gate, failure = enter(opts); !errors.Is(failure, ErrBusy) && !errors.Is(failure, ErrUnavailable) {
			return gate, failure
		}
	}
}

// oldestLease describes the longest holder of the semaphore at dir, if it has at least that many leases.
func (c *Client) oldestLease(ask func(...store.Op) ([]store.Result, error), dir string, atLeast int) (*Participant, error) {
	dir += "/" + leaseDir
	results, err := ask(store.Op{Verb: store.List, Path: dir})
	if err != nil {
		return nil, err
	}
	leases := queue.Line(c.unreturned(results[0].Children))
	if len(leases) < atLeast {
		return nil, nil
	}
	oldest := dir + "/" + leases[0].Name
	if results, err = ask(store.Op{Verb: store.Get, Path: oldest}); err != nil || errors.Is(results[0].Err, store.ErrNoNode) {
		return nil, err
	}
	return readParticipant(oldest, results[0], true), nil
}

// unreturned drops from a listing the leases that we have released and are still deleting.
func (c *Client) unreturned(leases []string) []string {
	return slices.DeleteFunc(leases, func(name string) bool {
		_, returned := c.returned.Load(name)
		return returned
	})
}

// awaitDeparture waits for a released gate's node to go, if it is going.
func (h *Handle) awaitDeparture(ctx context.Context, deadline time.Time) {
	h.lane.mu.Lock()
	going := h.node.spent() || h.node.state == leaving
	h.lane.mu.Unlock()
	if going {
		_ = h.node.awaitRemoval(ctx, alarmAt(deadline)) // ErrBusy is the news
	}
}
