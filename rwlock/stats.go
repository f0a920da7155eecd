package rwlock

import "time"

// Stats describes a client at one moment.
type Stats struct {
	Connected      bool
	Server         string        // the address connected to
	SessionID      int64         // 0 while disconnected
	SessionTimeout time.Duration // as the server granted it; 0 before the first session

	Keys    int   // in use, or used within the retain period
	Nodes   int   // on the server, or on their way to or from it
	Holders int   // nested holds are not counted
	Waiters int   // callers, not nodes
	Losses  int64 // holds lost since Open
}

// Stats returns the client's present state.
func (c *Client) Stats() Stats {
	status := c.store.Status()
	s := Stats{Server: status.Server, SessionTimeout: status.Timeout, Losses: c.losses.Load()}
	if status.Conn != nil {
		s.Connected, s.SessionID = true, status.Conn.Session()
	}
	c.eachLane(func(l *lane) {
		s.Keys++
		s.Nodes += len(l.nodes)
		s.Waiters += l.waiters.len
		for h := range l.holders {
			if !h.isGate {
				s.Holders++
			}
		}
	})
	return s
}
