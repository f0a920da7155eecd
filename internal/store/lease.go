package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// Why a lease ends.
var (
	ErrLapsed  = errors.New("no server confirmed the session in time")
	ErrExpired = errors.New("the session expired")
)

// Timers stop while a machine is suspended, so none is set further ahead than this.
const longestTimer = 500 * time.Millisecond

// Lease is an unbroken stretch of time in which the server cannot expire a
// session. Once it has ended it stays so, even if the session turns out to live.
type Lease struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	deadline atomic.Pointer[time.Time] // nil for a lease with no deadline

	mu    sync.Mutex
	timer *time.Timer
}

// NewLease returns a lease with no deadline.
func NewLease() *Lease {
	l := new(Lease)
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	return l
}

// Err says why the lease has ended by now, or returns nil. It trusts no timer,
// so it is right at once in a process that has just woken.
func (l *Lease) Err(now time.Time) error {
	// Round strips the monotonic reading, which a suspended machine does not advance.
	if d := l.deadline.Load(); d != nil && (!now.Before(*d) || !now.Round(0).Before(*d)) {
		l.cancel(ErrLapsed)
	}
	if l.ctx.Err() == nil {
		return nil
	}
	return context.Cause(l.ctx)
}

// Deadline returns when the lease ends unless it is renewed.
func (l *Lease) Deadline() time.Time {
	if d := l.deadline.Load(); d != nil {
		return *d
	}
	return time.Time{}
}

// Renew moves the deadline. It reports false if the lease had already ended.
func (l *Lease) Renew(deadline time.Time) bool {
	if l.Err(time.Now()) != nil {
		return false
	}
	l.deadline.Store(&deadline)
	l.tick()
	return true
}

func (l *Lease) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.Err(now) != nil {
		return
	}
	wait := min(l.Deadline().Sub(now), longestTimer)
	if l.timer == nil {
		l.timer = time.AfterFunc(wait, l.tick)
	} else {
		l.timer.Reset(wait)
	}
}

// End ends the lease.
func (l *Lease) End(cause error) { l.cancel(cause) }

// OnEnd runs f in a goroutine of its own when the lease ends, unless stopped first.
func (l *Lease) OnEnd(f func(cause error)) (stop func() bool) {
	return context.AfterFunc(l.ctx, func() { f(context.Cause(l.ctx)) })
}
