package store

import "sync/atomic"

// Board publishes a store's Status. Posts must not overlap.
type Board struct {
	current atomic.Pointer[Status]
	changed chan struct{}
}

// Status returns the latest post.
func (b *Board) Status() Status { return *b.current.Load() }

// Post replaces the status and wakes those who wait for a change.
func (b *Board) Post(s Status) {
	outdated := b.changed
	b.changed = make(chan struct{})
	s.Changed = b.changed
	b.current.Store(&s)
	if outdated != nil {
		close(outdated)
	}
}
