package store_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/zkguard/zkguard/internal/store"
)

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func onEnd(l *store.Lease) <-chan error {
	ended := make(chan error, 1)
	l.OnEnd(func(cause error) { ended <- cause })
	return ended
}

func TestLeaseLapsesAtItsLatestDeadline(t *testing.T) {
	for name, second := range map[string]time.Duration{"extended": 7300 * time.Millisecond, "shortened": 10 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := store.NewLease()
				ended := onEnd(l)
				l.Renew(time.Now().Add(3 * time.Second))
				time.Sleep(time.Second)
				deadline := time.Now().Add(second)
				if !l.Renew(deadline) || !l.Deadline().Equal(deadline) {
					t.Fatal("a running lease was not renewed")
				}

				wantErr(t, <-ended, store.ErrLapsed)
				if late := time.Since(deadline); late != 0 {
					t.Errorf("it ended %v after its deadline", late)
				}
			})
		})
	}
}

func TestLeaseWithNoDeadlineLastsUntilItIsEnded(t *testing.T) {
	l := store.NewLease()
	ended := onEnd(l)
	wantErr(t, l.Err(time.Now().AddDate(1, 0, 0)), nil)
	l.End(store.ErrExpired)
	wantErr(t, <-ended, store.ErrExpired)
	wantErr(t, l.Err(time.Now()), store.ErrExpired)
}

// A process that wakes from a freeze asks before any timer has run.
func TestLeaseGoesByTheClockAndNeverRevives(t *testing.T) {
	l := store.NewLease()
	ended := onEnd(l)
	deadline := time.Now().Add(time.Hour)
	l.Renew(deadline)
	wantErr(t, l.Err(deadline.Add(-time.Nanosecond)), nil)
	wantErr(t, l.Err(deadline), store.ErrLapsed)
	wantErr(t, <-ended, store.ErrLapsed)

	if l.Renew(deadline.Add(time.Hour)) {
		t.Error("a lapsed lease was renewed")
	}
	l.End(store.ErrExpired)
	wantErr(t, l.Err(time.Now()), store.ErrLapsed)
}

// drift returns now as it reads once the two clocks have moved on by different amounts.
func drift(t *testing.T, now time.Time, wall, monotonic time.Duration) time.Time {
	t.Helper()
	later := now.Add(wall)
	// Package time has no way to move one clock alone.
	(*struct {
		_         uint64
		monotonic time.Duration
	})(unsafe.Pointer(&later)).monotonic += monotonic - wall
	if later.Sub(now) != monotonic || later.Round(0).Sub(now) != wall {
		t.Fatal("the layout of time.Time has changed")
	}
	return later
}

func TestEitherClockEndsALease(t *testing.T) {
	for name, moved := range map[string]struct{ wall, monotonic time.Duration }{
		"machine suspended":   {2 * time.Hour, time.Second},
		"wall clock set back": {-time.Hour, 2 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			l, now := store.NewLease(), time.Now()
			l.Renew(now.Add(time.Hour))
			wantErr(t, l.Err(drift(t, now, moved.wall, moved.monotonic)), store.ErrLapsed)
		})
	}
}

func TestStoppedListenerHearsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := store.NewLease()
		l.OnEnd(func(error) { t.Error("it was called") })()
		l.End(store.ErrExpired)
		synctest.Wait()
	})
}
