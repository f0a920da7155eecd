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
//     only when the leader asks, every half tick, which is at most T/4. One that
//     is cut off goes on answering without passing anything on.
//   - The links between servers keep order. So once a write, sent T/4 or more
//     after the ping's answer, has come back committed, so has the leader's
//     question, and the follower has sent its report.
//   - Once a write sent after that has been committed, the leader has read the report.
//
// So a ping counts after two commits in turn on its connection. The leader
// itself takes part in a handshake, so that counts with the first commit,
// which shows that the leader had not been deposed.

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
	counted  time.Time   // the latest that the leader has heard of; at first the handshake
	reported ping        // the latest on its way to the leader, and since when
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

// committed takes in a write that was sent at that time and has just been
// answered. It returns the latest sighting that the leader is known to have heard of.
func (s *sightings) committed(sent time.Time, timeout time.Duration) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reported.sent.After(s.counted) && sent.After(s.reported.answered) {
		s.counted = s.reported.sent
	}
	for _, p := range slices.Backward(s.answered) {
		if sent.Sub(p.answered) >= timeout/4 {
			if p.sent.After(s.reported.sent) {
				s.reported = ping{p.sent, time.Now()}
			}
			break
		}
	}
	return s.counted
}

// committed renews the lease after a write, sent at that time, has been answered.
func (c *conn) committed(sent time.Time) {
	c.session.extend(leaseEnd(c.wire.sightings.committed(sent, c.timeout), c.timeout))
}

func (c *conn) leaseLeft() time.Duration {
	end, now := c.Lease().Deadline(), time.Now()
	return min(end.Sub(now), end.Sub(now.Round(0)))
}

// followUp sends the second commit that makes a ping count.
func (c *conn) followUp() {
	// After a pause there is no recent ping, and the lease could run out before
	// a new one counts. A handshake is quicker.
	if c.probe() && c.leaseLeft() < silence(c.timeout) {
		c.wire.fail(errStale)
	}
}

// probe asks for the smallest commit there is, and reports whether it came.
func (c *conn) probe() bool {
	sent := time.Now()
	err := c.pipeline([]store.Op{{Verb: store.Multi, Ops: []store.Op{{Verb: store.Check, Path: "/", Version: store.AnyVersion}}}})[0].Err
	if err != nil && !errors.Is(err, store.ErrDenied) { // a refusal is committed like any other outcome
		return false
	}
	c.committed(sent)
	return true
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
				c.probes.Go(func() {
					if c.probe() {
						c.followUp()
					}
				})
			}
		case <-c.wire.failed.Done():
			return context.Cause(c.wire.failed)
		case <-ctx.Done():
			c.wire.closeSession()
			return ctx.Err()
		}
	}
}
