package rwlock

import (
	"cmp"
	"errors"
	"time"
)

// How long Close waits for a connection on which to remove its nodes. Without
// one they stay until the session expires.
const farewellWait = 2 * time.Second

// Close fails all waiters, reports Closing to all holders, and waits up to a
// session timeout for them to release. If some have not, it returns an error,
// and the session ends when they do.
func (c *Client) Close() error {
	c.closeOnce.Do(func() { c.closeErr = c.close() })
	return c.closeErr
}

func (c *Client) close() error {
	c.closed.Store(true)
	close(c.closing)
	c.eachLane((*lane).shut)

	released, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		c.running.Wait()
		close(released)
		c.endSession()
	}()
	timeout := time.NewTimer(cmp.Or(c.store.Status().Timeout, c.dsn.SessionTimeout))
	defer timeout.Stop()
	select {
	case <-released:
		<-ended
		return nil
	case <-timeout.C:
		return errors.New("zkguard: close: some holds still run after a session timeout; the session ends when they do")
	}
}

func (l *lane) shut() {
	now := time.Now()
	for l.waiters.first != nil {
		l.giveUp(l.waiters.first, ErrClosed, now)
	}
	for h := range l.holders {
		if !h.isGate {
			h.delaysClose = true
			l.client.running.Add(1)
			h.observe(Closing, nil)
		}
	}
	if n := l.current; n != nil {
		l.retire(n)
	}
	l.advance(now)
}

func (c *Client) endSession() {
	giveUp := time.NewTimer(farewellWait)
	defer giveUp.Stop()
	for waiting := true; waiting; {
		status := c.store.Status()
		if status.Conn != nil || status.Timeout == 0 || !c.hasNodes() {
			break
		}
		select {
		case <-status.Changed:
		case <-giveUp.C:
			waiting = false
		}
	}
	close(c.done)
	c.store.Close()
	c.drivers.Wait()
}
