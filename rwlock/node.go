package rwlock

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// A session's nodes are deleted in one transaction when it ends, and one over
// 1 MB can take the ensemble down.
const maxPathBytes = 800_000

// Why a node's driver gives up on it.
var (
	errNodeGone  = errors.New("its node was deleted")
	errUnwanted  = errors.New("nobody needs the node")
	errRenumber  = errors.New("the node's number was unusable")
	errGateLost  = errors.New("the semaphore's inner mutex was lost")
	errPathLimit = fmt.Errorf("too many locks at once: the limit is %d bytes of node paths, about 8,000 keys", maxPathBytes)
)

type nodeState uint8

const (
	queued  nodeState = iota // not yet granted
	open                     // granted, and admits holders
	retired                  // granted, and waits for its holders to finish
	leaving                  // to be deleted
)

// node is one ephemeral node, in one session. Its driver, a goroutine, makes
// all of its requests. A node is never adopted or revived: the lane makes another.
type node struct {
	lane    *lane
	routine bool // the key has just been taken a few times, so this wait is likely short too
	size    int64
	nudged  chan struct{} // tells the driver to look again
	removed chan struct{} // closed when it is gone, or cannot be removed for now

	// Guarded by lane.mu. Only the driver writes those in the second group.
	state     nodeState
	mode      Mode
	holders   handles
	used      bool
	lost      bool
	abandoned bool     // the head had no use for it while it was queued; that is final
	outwaits  Patience // callers with less patience than this are turned away
	downgrade chan error
	tenure

	maker    *Handle  // the caller that it was made for
	prefixes []string // of its name, and of the one that a downgrade gives it
	path     string   // "" until it is known
	token    int64
	lease    *store.Lease
	hot      bool
	named    *Handle // the long hold that its data stands for

	// Owned by the driver.
	conn       store.Conn // the last one used
	unsure     bool       // it may exist under a name that we never heard
	version    int32
	replaces   *node // to be deleted in the request that makes this one
	removalErr error // set before removed is closed
}

// newNode makes the lane's current node. Somebody must drive it.
func (l *lane) newNode(head *Handle) (*node, error) {
	const numberAndFraming = 15
	prefix := queue.Prefix(uuid.NewString(), queue.Kind(head.mode))
	size := int64(len(l.path) + len(prefix) + numberAndFraming)
	if l.client.pathBytes.Add(size) > maxPathBytes {
		l.client.pathBytes.Add(-size)
		return nil, errPathLimit
	}
	n := &node{
		lane: l, maker: head, size: size, mode: head.mode, prefixes: []string{prefix},
		routine: l.streak >= routineStreak, hot: l.streak >= hotStreak && l.client.dsn.Retain > 0, outwaits: WaitForNothing,
		nudged: make(chan struct{}, 1), removed: make(chan struct{}),
	}
	l.current, l.nodes = n, append(l.nodes, n)
	return n, nil
}

// drive takes a node through its life, and then each node that replaces it.
func (n *node) drive() {
	for n != nil {
		err := n.awaitTurn()
		if err == nil {
			n.serve()
		}
		next := n.leave(err)
		if next == nil {
			n.remove()
		}
		n = next
	}
}

// leave ends a node's service, which err cut short of a grant if it is set. It
// returns a node to take its place, if one request can do both.
func (n *node) leave(err error) (next *node) {
	l := n.lane
	l.update(func(now time.Time) {
		l.retire(n)
		n.state = leaving
		n.answerDowngrade(errUnwanted)
		if err != nil {
			l.unblock(n, now)
			l.reportToWaiters(err)
			return
		}
		head := l.waiters.first
		if head != nil && l.current == nil && !n.lost && !n.unsure && l.client.store.Status().Conn == n.conn {
			if next, _ = l.newNode(head); next != nil { // or else advance reports the limit
				next.replaces, next.conn = n, n.conn
			}
		}
	})
	return next
}

// reportToWaiters tells them that a node failed before its grant. Unless that
// fails them, they get another.
func (l *lane) reportToWaiters(err error) {
	switch {
	case errors.Is(err, errUnwanted):
	case errors.Is(err, errNodeGone), errors.Is(err, errRenumber), errors.Is(err, store.ErrExpired), errors.Is(err, store.ErrDisconnected):
		for h := range l.waiters.all {
			h.observe(Requeued, nil)
		}
	default:
		l.failWaiters(err)
	}
}

// forget takes a node that is gone off the books.
func (n *node) forget() {
	l := n.lane
	l.client.pathBytes.Add(-n.size)
	if l.limit > 0 {
		l.client.returned.Delete(path.Base(n.path))
	}
	l.update(func(time.Time) {
		l.nodes = slices.DeleteFunc(l.nodes, func(other *node) bool { return other == n })
		if l.current == n {
			l.current = nil
		}
		n.maker, n.named = nil, nil // or each handle would keep all before it alive
	})
}

func (n *node) nudge() {
	select {
	case n.nudged <- struct{}{}:
	default:
	}
}

// spent reports whether a granted node has served its last holder. It needs lane.mu.
func (n *node) spent() bool { return n.state == retired && n.holders.len == 0 }

// wanted reports whether the driver should go on with its present task. It needs lane.mu.
func (n *node) wanted() bool {
	return n.state == leaving || !n.abandoned && !n.spent()
}

func (n *node) stillWanted() bool {
	n.lane.mu.Lock()
	defer n.lane.mu.Unlock()
	return n.wanted()
}

// answersTo reports whether a child of the lane's path is this node.
func (n *node) answersTo(name string) bool {
	return slices.ContainsFunc(n.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// owns reports whether a child of the lane's path is one of its nodes.
func (l *lane) owns(name string) bool {
	return slices.ContainsFunc(l.nodes, func(n *node) bool { return n.answersTo(name) })
}
