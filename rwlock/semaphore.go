package rwlock

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// The children of a semaphore's path, as Curator names them.
const gateDir, leaseDir = "locks", "leases"

const (
	firstGateWait = 25 * time.Millisecond
	// blockerLookup bounds what naming a blocker may add to a wait that has failed.
	blockerLookup = 100 * time.Millisecond
)

// acquireLease takes the semaphore's inner mutex, the gate, and under it a lease.
func (c *Client) acquireLease(ctx context.Context, key string, limit int, opts Options) (*Handle, error) {
	for {
		gate, err := c.enterGate(ctx, key, limit, opts)
		if err != nil {
			return nil, err
		}
		// The lane releases the gate when its node is gone, so that an
		// abandoned lease is never counted by the next caller.
		l := &lane{client: c, id: "/" + uuid.NewString(), path: c.path(key) + "/" + leaseDir, limit: limit, gate: gate}
		l.mu.Lock()
		c.lanes.Store(l.id, l)
		h := &Handle{key: key, mode: Semaphore, opts: opts}
		switch err := l.acquire(ctx, h); {
		case err == nil:
			if before := gate.Blocker(); before != nil && h.Blocker() == nil {
				before.Mode = Semaphore
				l.update(func(time.Time) { h.blocker = before })
			}
			h.gate, _ = gate.release() // the lease was counted, whatever became of the gate
			return h, nil
		case errors.Is(err, errGateLost):
			h.observe(Requeued, nil)
		default:
			if opts.Patience != WaitForHolders && errors.Is(err, ErrBusy) {
				gate.awaitDeparture()
			}
			return nil, err
		}
	}
}

// enterGate takes the inner mutex. Finding it taken does not mean that the
// semaphore is full, so a caller who waits for no holder counts the leases.
func (c *Client) enterGate(ctx context.Context, key string, limit int, opts Options) (*Handle, error) {
	if opts.Observer != nil {
		opts.Observer = gateObserver{opts.Observer}
	}
	enter := func(opts Options) (*Handle, error) {
		h := &Handle{key: key, mode: Mutex, opts: opts, isGate: true}
		return h, c.lockLane(key+"/"+gateDir).acquire(ctx, h)
	}
	gate, err := enter(opts)
	if !errors.Is(err, ErrBusy) || opts.Patience == WaitForNothing {
		return gate, err
	}
	if opts.Patience == WaitForHolders {
		lookup, cancel := context.WithTimeout(ctx, blockerLookup)
		defer cancel()
		if full := c.checkRoom(lookup, key, limit); errors.Is(full, ErrBusy) {
			return nil, full
		}
		return nil, err
	}

	giveUp := time.Now().Add(c.dsn.ConnectTimeout)
	if !opts.Deadline.IsZero() && opts.Deadline.Before(giveUp) {
		giveUp = opts.Deadline
	}
	opts.Patience = WaitForHolders
	for wait := firstGateWait; err != nil && time.Now().Before(giveUp); wait *= 2 {
		if err := c.checkRoom(ctx, key, limit); err != nil {
			return nil, err
		}
		opts.Deadline = time.Now().Add(min(wait, time.Until(giveUp)))
		if gate, err = enter(opts); !errors.Is(err, ErrBusy) && !errors.Is(err, ErrUnavailable) {
			break
		}
	}
	return gate, err
}

// checkRoom returns ErrBusy, with the oldest lease as blocker, if a semaphore is full.
func (c *Client) checkRoom(ctx context.Context, key string, limit int) error {
	dir := c.path(key) + "/" + leaseDir
	results, err := c.ask(ctx, store.Op{Verb: store.List, Path: dir})
	if err != nil {
		return &Error{Key: key, Err: err}
	}
	leases := queue.Line(results[0].Children)
	if len(leases) < limit {
		return nil
	}
	oldest := dir + "/" + leases[0].Name
	if results, err = c.ask(ctx, store.Op{Verb: store.Get, Path: oldest}); err != nil {
		results = make([]store.Result, 1)
	}
	return &Error{Key: key, Err: ErrBusy, Blocker: readParticipant(oldest, results[0], true)}
}

// awaitDeparture waits for a released gate's node to go, if it is going.
func (h *Handle) awaitDeparture() {
	h.lane.mu.Lock()
	going := h.node.spent() || h.node.state == leaving
	h.lane.mu.Unlock()
	if going {
		_ = h.node.awaitRemoval() // ErrBusy is the news
	}
}

// gateObserver hides what befalls the inner mutex as a hold: its caller is still waiting.
type gateObserver struct{ Observer }

func (o gateObserver) Observe(event Event, err error) {
	if event == Reconnected || event == Requeued {
		o.Observer.Observe(event, err)
	}
}
