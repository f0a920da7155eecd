package zkguard

import (
	"context"
	"errors"

	"github.com/zkguard/zkguard/rwlock"
	"github.com/zkguard/zkguard/tracing"
)

// Causes, for errors.Is.
var (
	// ErrBusy means that NoWait or MaxWait found someone in the way.
	ErrBusy = rwlock.ErrBusy
	// ErrLockLost means that someone else may have held the lock before the hold ended.
	ErrLockLost = rwlock.ErrLockLost
	// ErrUpgrade means that a nested call would wait for a hold that encloses it.
	ErrUpgrade = errors.New("nested lock would wait for itself")
	// ErrRevoked is the cause of a Revocable hold's context when it is asked to leave.
	ErrRevoked = errors.New("lock revoked")
	// ErrUnavailable means that no server answered in time.
	ErrUnavailable = rwlock.ErrUnavailable
	// ErrInvalidKey means that a key cannot be a lock's path. [Key] makes one from any text.
	ErrInvalidKey = rwlock.ErrInvalidKey
	// ErrClosed means that the Guard has been closed.
	ErrClosed = rwlock.ErrClosed
)

var errPanicked = errors.New("the callback panicked or called Goexit")

// Error is the type, by pointer, of the errors that concern a key.
type Error = rwlock.Error

var endings = [...]struct {
	cause  error
	ending tracing.Ending
}{
	{ErrLockLost, tracing.Lost},
	{ErrRevoked, tracing.Revoked},
	{ErrClosed, tracing.Closed},
	{ErrBusy, tracing.Busy},
	{ErrUpgrade, tracing.Upgrade},
	{ErrUnavailable, tracing.Unavailable},
	{context.Canceled, tracing.Cancelled},
	{context.DeadlineExceeded, tracing.Cancelled},
}

func endingOf(err error) tracing.Ending {
	for _, e := range endings {
		if errors.Is(err, e.cause) {
			return e.ending
		}
	}
	return tracing.Failed
}
