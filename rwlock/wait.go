package rwlock

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/zkguard/zkguard/internal/store"
)

// Readers of a hot key never block, and a crowd of them would keep the
// goroutine that brings news of a writer waiting for many time slices.
const yieldEvery = 128

// acquire queues h and waits until it holds the lock or has failed. The lane
// comes locked, and is left unlocked.
func (l *lane) acquire(ctx context.Context, h *Handle) error {
	l.enqueue(h, time.Now())
	if h.state != waiting {
		err, yield := h.err, l.streak%yieldEvery == 0 && l.readers > 1
		l.mu.Unlock()
		if yield {
			runtime.Gosched()
		}
		return err
	}
	wake := l.borrowChannel()
	h.wake = wake
	l.mu.Unlock()

	timeout := alarmAt(h.opts.Deadline)
	var gateLost <-chan struct{}
	if l.gate != nil {
		gateLost = l.gate.Lost()
	}
	timedOut := false
	select {
	case <-wake:
	case <-ctx.Done():
	case <-gateLost:
	case <-timeout:
		timedOut = true
	}

	leaving, err := l.endWait(h, ContextError(ctx), timedOut)
	if leaving != nil {
		_ = leaving.awaitRemoval(ctx, timeout) // ErrBusy is the news
	}
	return err
}

// alarmAt returns a channel that fires at deadline, or never if that is zero.
func alarmAt(deadline time.Time) <-chan time.Time {
	if deadline.IsZero() {
		return nil
	}
	return time.After(time.Until(deadline))
}

// endWait settles a wait, whatever woke it. It returns the caller's node if the
// caller should see it gone: left behind, it would make the next NoWait busy.
func (l *lane) endWait(h *Handle, cancelled error, timedOut bool) (leaving *node, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.returnChannel(h)
	if h.state == holding && cancelled == nil {
		return nil, nil
	}

	now := time.Now()
	switch {
	case h.state == holding: // cancellation wins a tie
		h.err = &Error{Key: h.key, Err: cancelled, Blocker: describe(h.blocker)}
		l.dismiss(h, now)
	case h.state == ended:
	case cancelled != nil:
		l.giveUp(h, cancelled, now)
	case timedOut:
		l.giveUp(h, l.overdue(h, now), now)
	default:
		l.fail(h, errGateLost)
	}
	l.advance(now)
	if h.opts.Patience != WaitForHolders && !timedOut && h.node != nil && h.node.abandoned {
		leaving = h.node
	}
	return leaving, h.err
}

// overdue says why h's deadline passed. The lock is busy only if someone is known to have been in the way.
func (l *lane) overdue(h *Handle, now time.Time) error {
	if l.conflicts(h.mode) && !h.isGate {
		return ErrBusy
	}
	heldUp := l.inTheWay() != nil || l.blame.longest(h.arrived, now) != nil || !l.lastHeldUp.Before(h.arrived)
	if heldUp && l.client.store.Status().Conn != nil {
		return ErrBusy
	}
	return l.client.unanswered()
}

// unanswered is the error of a wait that ran out before a server had answered.
func (c *Client) unanswered() error {
	status := c.store.Status()
	if status.Conn == nil {
		return because(ErrUnavailable, status.Cause)
	}
	return fmt.Errorf("%w: %s did not answer within the wait", ErrUnavailable, status.Server)
}

// failUnserved fails the callers that have gone a connect timeout with no
// session, and returns the time until the next will have.
func (l *lane) failUnserved(status store.Status) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, next := time.Now(), l.client.dsn.ConnectTimeout
	defer l.advance(now)
	for h := range l.waiters.all {
		if left, err := l.client.connectWait(status, h.arrived, now); err != nil {
			l.fail(h, err)
		} else {
			next = min(next, left)
		}
	}
	return next
}

// connectWait returns how much longer a call may go without a connection, or ErrUnavailable.
func (c *Client) connectWait(status store.Status, arrived, now time.Time) (time.Duration, error) {
	left := c.dsn.ConnectTimeout - min(now.Sub(arrived), now.Sub(status.DownSince))
	if left <= 0 || status.Refused {
		return 0, because(ErrUnavailable, status.Cause)
	}
	return left, nil
}

// Channels are reused by lane: a global pool would carry them between synctest bubbles.
func (l *lane) borrowChannel() chan struct{} {
	last := len(l.spareChannels) - 1
	if last < 0 {
		return make(chan struct{}, 1)
	}
	wake := l.spareChannels[last]
	l.spareChannels = l.spareChannels[:last]
	return wake
}

func (l *lane) returnChannel(h *Handle) {
	select {
	case <-h.wake:
	default:
	}
	const mostSpares = 256
	if len(l.spareChannels) < mostSpares {
		l.spareChannels = append(l.spareChannels, h.wake)
	}
	h.wake = nil
}

func (h *Handle) wakeUp() {
	if h.wake != nil {
		h.wake <- struct{}{}
	}
}
