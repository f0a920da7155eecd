package rwlock

import (
	"path"
	"slices"
	"sync"
	"time"
)

const (
	// slice is how long a node admits holders once someone else waits for the lock.
	slice = 5 * time.Millisecond
	// hotStreak is how many holds in a row, each within retain of the last, make a key hot.
	hotStreak     = 16
	routineStreak = 2
)

// lane is one client's queue for one key. Its methods do no I/O. They need mu
// unless they say otherwise, and whoever changes anything ends with advance.
type lane struct {
	client *Client
	id     string // in client.lanes
	path   string
	// A semaphore's lease has a lane of its own, entered through the inner mutex.
	limit int
	gate  *Handle

	mu        sync.Mutex
	waiters   handles
	impatient []*Handle // the waiters that wait for no holder; some may have left
	// Holders across all nodes. A lost holder counts until it has released.
	readers, exclusives int

	current *node   // the node for the head; the only one that can be queued or open
	nodes   []*node // all that may exist on the server

	streak        int
	lastRelease   time.Time
	lastHeldUp    time.Time // when somebody was last known to be in the head's way
	blame         blame
	spareChannels []chan struct{}
	reaping       bool
	dropped       bool // no longer in client.lanes
}

func (l *lane) enqueue(h *Handle, now time.Time) {
	if l.waiters.len+l.readers+l.exclusives == 0 && now.Sub(l.lastRelease) > l.client.dsn.Retain {
		l.streak = 0
	}
	if h.lane = l; h.arrived.IsZero() {
		h.arrived = now
	}
	l.waiters.push(h)
	if h.opts.Patience != WaitForHolders {
		l.impatient = append(l.impatient, h)
	}
	if l.client.closed.Load() {
		l.fail(h, ErrClosed)
	}
	l.advance(now)
}

// advance admits whoever may enter, and sees to it that the rest have a node.
func (l *lane) advance(now time.Time) {
	for l.waiters.first != nil && l.step(l.waiters.first, now) { //nolint:revive // step does the work
	}
	if len(l.impatient) > 0 {
		l.impatient = slices.DeleteFunc(l.impatient, func(h *Handle) bool {
			if h.state == waiting && l.turnsAway(h) {
				l.giveUp(h, ErrBusy, now)
			}
			return h.state != waiting
		})
	}

	switch n, head := l.current, l.waiters.first; {
	case n == nil:
		l.dropIfIdle(now)
	case n.state == queued && !n.abandoned && (head == nil || head.mode != n.mode):
		n.abandoned = true
		l.unblock(n, now)
		n.nudge()
	case n.state == open && l.waiters.len+n.holders.len == 0 && (!n.hot || !n.used || n.contended):
		l.retire(n)
	}
}

// step does the next thing for the head of the queue, and reports whether there may be more.
func (l *lane) step(head *Handle, now time.Time) bool {
	n := l.current
	switch {
	case l.turnsAway(head):
		l.giveUp(head, ErrBusy, now)
	case n == nil:
		if slices.ContainsFunc(l.nodes, (*node).spent) {
			return false // its driver will release and queue again in one request
		}
		if n, err := l.newNode(head); err != nil {
			l.fail(head, err)
		} else {
			l.client.drivers.Go(n.drive)
		}
	case n.state != open:
		return false
	case n.mode != head.mode:
		l.retire(n)
	case l.conflicts(head.mode):
		return false
	case n.lease.Err(now) != nil:
		l.lose(n, n.lease.Err(now))
	case n.mayAdmit(now):
		l.admit(head, n, now)
	case n.contended:
		l.retire(n)
	default:
		return false // a listing is on its way
	}
	return true
}

// conflicts reports whether a local holder keeps a caller of that mode out.
func (l *lane) conflicts(mode Mode) bool {
	return l.exclusives > 0 || mode != Read && l.readers > 0
}

// turnsAway reports whether the head is held up by more than h will wait for.
func (l *lane) turnsAway(h *Handle) bool {
	if h.opts.Patience == WaitForHolders {
		return false
	}
	head, n := l.waiters.first, l.current
	return l.conflicts(head.mode) || n != nil && n.mode == head.mode && h.opts.Patience > n.outwaits
}

func (l *lane) admit(h *Handle, n *node, now time.Time) {
	l.waiters.remove(h)
	n.holders.push(h)
	l.count(h.mode, 1)
	h.state, h.node, h.since = holding, n, now
	if h.wake != nil {
		h.blocker = l.blame.longest(h.arrived, now)
	}
	n.used = true
	l.streak++
	if l.limit > 0 {
		l.retire(n) // leases are never shared
	}
	h.wakeUp()
}

func (l *lane) dismiss(h *Handle, now time.Time) {
	n := h.node
	n.holders.remove(h)
	l.count(h.mode, -1)
	h.state, h.blocker, l.lastRelease = ended, nil, now
	if head := l.waiters.first; head != nil && head.mode.conflicts(h.mode) {
		if l.lastHeldUp = now; !h.isGate {
			l.blame.record(stint{h, h.since, now})
		}
	}
	if l.limit > 0 {
		l.client.returned.Store(path.Base(n.path), nil)
	}
	if n.spent() || n.named == h {
		n.nudge()
	}
	if h.delaysClose {
		l.client.running.Done()
	}
}

func (l *lane) count(mode Mode, delta int) {
	if mode == Read {
		l.readers += delta
	} else {
		l.exclusives += delta
	}
}

func (l *lane) fail(h *Handle, cause error) {
	l.waiters.remove(h)
	h.state, h.err = ended, &Error{Key: h.key, Err: cause}
	h.wakeUp()
}

// giveUp fails a waiter that will wait no longer, and names who is in its way.
func (l *lane) giveUp(h *Handle, cause error, now time.Time) {
	who := l.inTheWay()
	if who == nil {
		who = l.blame.longest(h.arrived, now)
	} else {
		l.lastHeldUp = now
	}
	if n := l.current; n != nil && n.state == queued {
		h.node = n
	}
	l.fail(h, cause)
	h.err = &Error{Key: h.key, Err: cause, Blocker: describe(who)}
}

func (l *lane) failWaiters(cause error) {
	for l.waiters.first != nil {
		l.fail(l.waiters.first, cause)
	}
}

// retire stops a granted node from admitting. It leaves with its last holder.
func (l *lane) retire(n *node) {
	if n.state != open {
		return
	}
	n.state, l.current = retired, nil
	if n.spent() {
		n.nudge()
	}
}

// lose tells a granted node's holders that it no longer protects them.
func (l *lane) lose(n *node, cause error) {
	if n.lost {
		return
	}
	n.lost = true
	l.retire(n)
	for h := range n.holders.all {
		h.err = &Error{Key: h.key, Err: because(ErrLockLost, cause)}
		if h.lost != nil {
			close(h.lost)
		}
		if !h.isGate {
			l.client.losses.Add(1)
		}
		h.observe(Lost, h.err)
	}
}

// holders yields the holders of all nodes, oldest first.
func (l *lane) holders(yield func(*Handle) bool) {
	for _, n := range l.nodes {
		for h := range n.holders.all {
			if !yield(h) {
				return
			}
		}
	}
}

// update runs change under mu, which the caller does not hold.
func (l *lane) update(change func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	change(now)
	l.advance(now)
}

// dropIfIdle forgets an unused lane, once it is too late for its streak to go on.
func (l *lane) dropIfIdle(now time.Time) {
	if l.dropped || l.reaping || l.waiters.len > 0 || len(l.nodes) > 0 {
		return
	}
	left := l.client.dsn.Retain - now.Sub(l.lastRelease)
	if l.streak > 0 && l.limit == 0 && left > 0 && !l.client.closed.Load() {
		l.reaping = true
		time.AfterFunc(left, func() { l.update(func(time.Time) { l.reaping = false }) })
		return
	}
	l.dropped = true
	l.client.lanes.Delete(l.id)
	if l.gate != nil {
		_, _ = l.gate.release() // the inner mutex guards nothing by now
	}
}
