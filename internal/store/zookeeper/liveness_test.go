package zookeeper

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWhenAPingCounts(t *testing.T) {
	const (
		timeout   = 40 * time.Second
		report    = timeout / 4
		roundTrip = time.Second
		handshake = 0
		thePing   = 5 * time.Second
		answer    = thePing + roundTrip
	)
	type write struct{ sent, answered time.Duration }
	for name, test := range map[string]struct {
		writes []write
		counts time.Duration
	}{
		"one commit":                           {[]write{{answer + report, 20 * time.Second}}, handshake},
		"two commits in turn":                  {[]write{{answer + report, 20 * time.Second}, {21 * time.Second, 22 * time.Second}}, thePing},
		"two commits side by side":             {[]write{{answer + report, 20 * time.Second}, {19 * time.Second, 22 * time.Second}}, handshake},
		"the first before the leader must ask": {[]write{{answer + report - 1, 20 * time.Second}, {21 * time.Second, 22 * time.Second}}, handshake},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				s := sightings{counted: start}
				s.pinged(start.Add(thePing))
				s.ponged(start.Add(answer))
				s.pinged(start.Add(answer)) // never answered

				var counted time.Time
				for _, w := range test.writes {
					time.Sleep(time.Until(start.Add(w.answered)))
					counted = s.committed(start.Add(w.sent), timeout)
				}
				if got := counted.Sub(start); got != test.counts {
					t.Errorf("the leader is taken to have heard of us at %v, want %v", got, test.counts)
				}
			})
		})
	}
}
