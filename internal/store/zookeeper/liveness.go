package zookeeper

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/zkguard/zkguard/internal/store"
)

// The leader expires a session a timeout T after it last heard of it. What a
// client can know of that moment:
//
//   - An answered ping shows that our server saw us. A follower passes that on
//     up to half a tick later, which is at most T/4, and one that is cut off
//     goes on answering without passing anything on.
//   - A commit shows that our server was part of a quorum.
//
// So a ping counts once a write, sent T/4 or more after the ping's answer on the
// same connection, has been committed. The leader itself takes part in a
// handshake, so that counts with the first commit, however soon.

// leaseEnd leaves holders a tenth of the timeout to stop in.
func leaseEnd(seen time.Time, timeout time.Duration) time.Time {
	return seen.Add(timeout * 9 / 10)
}

// heartbeat is a little over T/8, so that two beats span T/4 and a round trip.
func heartbeat(timeout time.Duration) time.Duration { return timeout * 2 / 15 }

// silence is a little over two beats: the time that a new ping needs to count,
// and the time after which a socket is given up.
func silence(timeout time.Duration) time.Duration { return timeout * 3 / 10 }

var errStale = errors.New("reconnecting to confirm the session after a pause")

type session struct {
	id       int64
	password [passwordSize]byte
	timeout  time.Duration // owned by Store.run

	mu    sync.Mutex
	lease *store.Lease
}

func newSession(granted greeting, deadline time.Time) *session {
	s := &session{id: granted.Session, password: granted.Password, lease: store.NewLease()}
	s.lease.Renew(deadline)
	return s
}

func (s *session) currentLease() *store.Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease
}

// extend moves the deadline on, with a new lease if the last one has lapsed.
func (s *session) extend(deadline time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !deadline.After(s.lease.Deadline()) || s.lease.Renew(deadline) {
		return
	}
	if errors.Is(s.lease.Err(time.Now()), store.ErrLapsed) {
		s.lease = store.NewLease()
		s.lease.Renew(deadline)
	}
}

// shorten follows a server that grants less than the last one did.
func (s *session) shorten(deadline time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if deadline.Before(s.lease.Deadline()) {
		s.lease.Renew(deadline)
	}
}

type ping struct{ sent, answered time.Time }

// sightings records when one connection's server saw us.
type sightings struct {
	mu       sync.Mutex
	counted  time.Time   // the handshake, until a ping is old enough
	pending  []time.Time // pings sent; the server answers in order
	answered []ping
}

func (s *sightings) pinged(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, now)
}

func (s *sightings) ponged(now time.Time) {
	const kept = 8 // a whole timeout's worth
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == 0 {
		return
	}
	s.answered = append(s.answered[max(0, len(s.answered)-kept):], ping{s.pending[0], now})
	s.pending = s.pending[1:]
}

// knownToLeader returns the latest sighting that a committed write, sent at
// that time, proves to have reached the leader.
func (s *sightings) knownToLeader(writeSent time.Time, timeout time.Duration) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range slices.Backward(s.answered) {
		if writeSent.Sub(p.answered) >= timeout/4 {
			return p.sent
		}
	}
	return s.counted
}

// committed renews the lease after a write, sent at that time, has been answered.
func (c *conn) committed(sent time.Time) {
	c.session.extend(leaseEnd(c.wire.sightings.knownToLeader(sent, c.timeout), c.timeout))
	// After a pause the lease could run out before a new ping counts. A handshake counts at once.
	end, now := c.Lease().Deadline(), time.Now()
	if min(end.Sub(now), end.Sub(now.Round(0))) < silence(c.timeout) {
		c.wire.fail(errStale)
	}
}

// probe asks for the smallest commit there is, and reports whether it came.
func (c *conn) probe() bool {
	sent := time.Now()
	err := c.Do(store.Op{Verb: store.Multi, Ops: []store.Op{{Verb: store.Check, Path: "/", Version: store.AnyVersion}}})[0].Err
	if errors.Is(err, store.ErrDenied) { // a refusal is committed like any other outcome
		c.committed(sent)
		return true
	}
	return err == nil
}

// keepAlive pings and probes until the connection ends, and returns why it did.
// When ctx ends it closes the session.
func (c *conn) keepAlive(ctx context.Context, hasNodes func() bool) error {
	beat := time.NewTicker(heartbeat(c.timeout))
	defer beat.Stop()
	for {
		select {
		case <-beat.C:
			c.wire.ping()
			if hasNodes() {
				c.probes.Go(func() { c.probe() })
			}
		case <-c.wire.failed.Done():
			return context.Cause(c.wire.failed)
		case <-ctx.Done():
			c.wire.closeSession()
			return ctx.Err()
		}
	}
}
