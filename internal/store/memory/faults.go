package memory

import (
	"time"

	"github.com/zkguard/zkguard/internal/store"
)

// Hook stands in for one operation; apply performs it. A test's hook may
// block, disconnect before or after apply, or return another result.
type Hook func(op store.Op, apply func() store.Result) store.Result

// Intercept passes every later operation through hook; nil removes it.
func (s *Store) Intercept(hook Hook) {
	s.tree.mu.Lock()
	defer s.tree.mu.Unlock()
	s.hook = hook
}

func (s *Store) intercept(op store.Op, apply func() store.Result) store.Result {
	s.tree.mu.Lock()
	hook := s.hook
	s.tree.mu.Unlock()
	if hook == nil {
		return apply()
	}
	return hook(op, apply)
}

// Disconnect drops the connection and keeps the session.
func (s *Store) Disconnect() {
	s.tree.mu.Lock()
	defer s.tree.mu.Unlock()
	s.disconnect()
}

// Lapse disconnects and lets the lease run out, while the session lives on.
func (s *Store) Lapse() {
	s.tree.mu.Lock()
	defer s.tree.mu.Unlock()
	s.disconnect()
	if s.session != nil {
		s.session.lease.Renew(time.Now())
	}
}

// BySession returns the connected store that has that session, or nil.
func BySession(id int64) *Store {
	registry.Lock()
	defer registry.Unlock()
	for _, t := range registry.trees {
		if s := t.bySession(id); s != nil {
			return s
		}
	}
	return nil
}

func (t *tree) bySession(id int64) *Store {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.conns {
		if c.session.id == id {
			return c.store
		}
	}
	return nil
}
