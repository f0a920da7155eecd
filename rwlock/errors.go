package rwlock

import (
	"context"
	"errors"
	"fmt"
)

// Causes, for errors.Is.
var (
	ErrBusy        = errors.New("lock is busy")
	ErrLockLost    = errors.New("lock lost")
	ErrUnavailable = errors.New("ZooKeeper is unavailable")
	ErrInvalidKey  = errors.New("invalid key")
	ErrClosed      = errors.New("guard is closed")
)

// Error is the type of the errors that concern a key.
type Error struct {
	Key     string
	Blocker *Participant // who was in the way of a wait that was refused or cancelled, if known
	Err     error
}

func (e *Error) Error() string {
	text := fmt.Sprintf("zkguard: %.200q: %v", e.Key, e.Err)
	if e.Key == "" {
		text = fmt.Sprintf("zkguard: %v", e.Err)
	}
	if e.Blocker != nil {
		text += ": blocked by " + e.Blocker.String()
	}
	return text
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

func because(kind, cause error) error { return fmt.Errorf("%w: %w", kind, cause) }

// ContextError returns ctx.Err(), together with the context's cause if that says more.
func ContextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); !errors.Is(err, cause) {
		return because(err, cause)
	}
	return err
}

// at adds the path to an error from the store, if there is one.
func at(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", path, err)
}
