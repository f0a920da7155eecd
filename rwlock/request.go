package rwlock

import (
	"fmt"
	"time"

	"github.com/zkguard/zkguard/internal/keys"
	"github.com/zkguard/zkguard/internal/queue"
)

const maxLabelBytes = 256

// Mode is a kind of lock.
type Mode uint8

// The modes, each compatible with the Curator recipe of that name.
const (
	Read      = Mode(queue.Read)
	Write     = Mode(queue.Write)
	Mutex     = Mode(queue.Mutex)
	Semaphore = Mode(queue.Lease)
)

// String returns "read", "write", "mutex" or "semaphore".
func (m Mode) String() string {
	if m < Read || m > Semaphore {
		return "unknown"
	}
	return [...]string{Read: "read", Write: "write", Mutex: "mutex", Semaphore: "semaphore"}[m]
}

func (m Mode) conflicts(other Mode) bool { return queue.Conflict(queue.Kind(m), queue.Kind(other)) }

// Request names a lock.
type Request struct {
	Key   string
	Mode  Mode
	Limit int // the most holders of a Semaphore
}

// Patience says what a call is willing to wait for, besides a connection.
type Patience uint8

const (
	// WaitForHolders waits its turn.
	WaitForHolders Patience = iota
	// WaitForIdle waits for no holder, but gives way briefly to a node that may
	// be kept idle, and to callers passing through a semaphore's inner mutex.
	WaitForIdle
	// WaitForNothing fails with ErrBusy at any node that is in the way.
	WaitForNothing
)

// Options adjust one call. The zero value waits for as long as the context lasts.
type Options struct {
	Patience Patience
	Deadline time.Time // of the wait, never of the hold
	Label    string    // shown to those who wait
	Observer Observer
}

// Check returns an *Error if r and opts do not make a valid call.
func (r Request) Check(opts Options) error {
	key, err := checkKey(r.Key)
	switch {
	case err != nil:
		return err
	case r.Mode < Read || r.Mode > Semaphore:
		err = fmt.Errorf("unknown mode %d", r.Mode)
	case r.Mode == Semaphore && r.Limit < 1:
		err = fmt.Errorf("a semaphore's limit must be at least 1, not %d", r.Limit)
	case len(opts.Label) > maxLabelBytes:
		err = fmt.Errorf("the label has %d bytes, and the limit is %d", len(opts.Label), maxLabelBytes)
	default:
		return nil
	}
	return &Error{Key: key, Err: err}
}

func checkKey(key string) (trimmed string, err error) {
	trimmed = keys.Trim(key)
	if err := keys.Check(trimmed); err != nil {
		return "", &Error{Key: key, Err: because(ErrInvalidKey, err)}
	}
	return trimmed, nil
}
