package hazards

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/zkguard/zkguard"
	"github.com/zkguard/zkguard/internal/faultproxy"
	"github.com/zkguard/zkguard/internal/zktest"
)

const (
	// patience only bounds failures. It ends before a default session would take an orphan with it.
	patience = 25 * time.Second
	// promptly is far more than a busy machine needs, and less than any timeout that could stand in for the answer.
	promptly = 5 * time.Second

	key = "k"
)

var (
	write = zkguard.Write(key)
	read  = zkguard.Read(key)

	openToAll = zk.WorldACL(zk.PermAll)
)

// stage is one test's corner of a cluster.
type stage struct {
	*testing.T
	cluster *zktest.Cluster
	root    string
	admin   *zk.Conn // sees the tree as it is: it is connected to the leader
	leader  *zktest.Server
}

func newStage(t *testing.T, cluster *zktest.Cluster) *stage {
	t.Helper()
	s := &stage{T: t, cluster: cluster, root: cluster.Chroot(t)}
	var err error
	s.leader, err = cluster.Leader()
	s.must(err)
	s.admin, err = zktest.Dial(s.leader.Addr)
	s.must(err)
	t.Cleanup(s.admin.Close)
	return s
}

// shared is a stage for a parallel test on the standalone server.
func shared(t *testing.T) *stage {
	t.Helper()
	t.Parallel()
	return newStage(t, standalone)
}

// run runs a subtest under a root of its own.
func (s *stage) run(name string, test func(*stage)) bool {
	return s.Run(name, func(t *testing.T) {
		sub := *s
		sub.T, sub.root = t, s.cluster.Chroot(t)
		test(&sub)
	})
}

func (s *stage) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stage) wantError(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got the error %v, want %v", err, want)
	}
}

func (s *stage) wantText(err error, words ...string) {
	s.Helper()
	s.must(mentions(err, words...))
}

func mentions(err error, words ...string) error {
	for _, word := range words {
		if text := fmt.Sprint(err); !strings.Contains(text, word) {
			return fmt.Errorf("got the error %s, want one that mentions %q", text, word)
		}
	}
	return nil
}

// eventually polls for something that nobody announces.
func (s *stage) eventually(check func() error) {
	s.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			s.Fatal(err)
		}
	}
}

func (s *stage) until(what string, holds func() bool) {
	s.Helper()
	s.eventually(func() error {
		if !holds() {
			return errors.New("still waiting until " + what)
		}
		return nil
	})
}

func receive[T any](s *stage, what string, from <-chan T, within time.Duration) T {
	s.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(within):
		s.Fatalf("waited %v for %s", within, what)
		panic("unreachable")
	}
}

// Guards.

// openAt returns a Guard that may never connect. params is "" or a DSN's "?name=value".
func (s *stage) openAt(addr, params string, opts ...zkguard.Option) *zkguard.Guard {
	s.Helper()
	g, err := zkguard.Open("zk://"+addr+s.root+params, opts...)
	s.must(err)
	s.Cleanup(func() {
		if err := g.Close(); err != nil {
			s.Error(err)
		}
	})
	return g
}

func (s *stage) connectTo(addr, params string, opts ...zkguard.Option) *zkguard.Guard {
	s.Helper()
	g := s.openAt(addr, params, opts...)
	s.session(g)
	return g
}

// guard returns a Guard with default settings that no fault touches.
func (s *stage) guard(opts ...zkguard.Option) *zkguard.Guard {
	s.Helper()
	return s.connectTo(s.leader.Addr, "", opts...)
}

func (s *stage) proxied(params string, opts ...zkguard.Option) (*zkguard.Guard, *faultproxy.Proxy) {
	s.Helper()
	link := s.link(s.leader)
	return s.connectTo(link.Addr(), params, opts...), link
}

func (s *stage) link(to *zktest.Server) *faultproxy.Proxy {
	s.Helper()
	return faultproxy.New(s.T, to.Addr)
}

// session waits until g is connected.
func (s *stage) session(g *zkguard.Guard) (id int64) {
	s.Helper()
	s.until("the Guard is connected", func() bool {
		id = g.Stats().SessionID
		return id != 0
	})
	return id
}

func (s *stage) followers() []*zktest.Server {
	return slices.DeleteFunc(slices.Clone(s.cluster.Servers), func(server *zktest.Server) bool { return server == s.leader })
}

// Calls.

// call is an Acquire that runs in the background.
type call struct {
	s      *stage
	guard  *zkguard.Guard
	cancel context.CancelFunc
	done   chan struct{}
	hold   *zkguard.Hold
	err    error
}

func (s *stage) start(g *zkguard.Guard, request zkguard.Request, opts ...zkguard.LockOption) *call {
	ctx, cancel := context.WithCancel(context.Background())
	c := &call{s: s, guard: g, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.hold, c.err = g.Acquire(ctx, request, opts...)
	}()
	s.Cleanup(func() {
		cancel()
		if <-c.done; c.hold != nil {
			_ = c.hold.Release() // a test that cares has released it itself
		}
	})
	return c
}

func (c *call) returned() bool { return closed(c.done) }

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (c *call) granted() *zkguard.Hold {
	c.s.Helper()
	receive(c.s, "the lock", c.done, patience)
	c.s.must(c.err)
	return c.hold
}

// refused returns the error of a call that must fail promptly.
func (c *call) refused() error {
	c.s.Helper()
	if receive(c.s, "the call to fail", c.done, promptly); c.err == nil {
		c.s.Fatal("the call got the lock")
	}
	return c.err
}

// blockedBy waits until the call's Guard has looked at the queue and settled down to watch node.
func (c *call) blockedBy(node string) {
	c.s.Helper()
	c.s.until("the waiter watches "+node, func() bool { return c.returned() || c.s.watches(c.guard, node) })
	if c.returned() {
		c.s.Fatalf("the waiter did not wait for %s: its error is %v", node, c.err)
	}
}

func (s *stage) hold(g *zkguard.Guard, request zkguard.Request) *zkguard.Hold {
	s.Helper()
	return s.start(g, request).granted()
}

// enqueue starts a call, and returns once its node is on the server.
func (s *stage) enqueue(g *zkguard.Guard, request zkguard.Request) *call {
	s.Helper()
	before := s.nodes()
	c := s.start(g, request)
	s.until("the waiter has a node", func() bool {
		return slices.ContainsFunc(s.nodes(), func(node string) bool { return !slices.Contains(before, node) })
	})
	return c
}

func (s *stage) wantBusy(g *zkguard.Guard, request zkguard.Request) {
	s.Helper()
	s.wantError(s.start(g, request, zkguard.NoWait()).refused(), zkguard.ErrBusy)
}

// wantWorking checks that g can take the key, and that nothing is left afterwards.
func (s *stage) wantWorking(g *zkguard.Guard) {
	s.Helper()
	s.must(s.hold(g, write).Release())
	s.awaitNodes(0)
}

func (s *stage) token(h *zkguard.Hold) int64 {
	s.Helper()
	token, ok := zkguard.Token(h.Context(), key)
	if !ok {
		s.Fatal("the hold has no token")
	}
	return token
}

func (s *stage) wantRising(tokens ...int64) {
	s.Helper()
	for i := 1; i < len(tokens); i++ {
		if tokens[i] <= tokens[i-1] {
			s.Fatalf("the tokens do not rise: %d", tokens)
		}
	}
}

func nothing(context.Context) error { return nil }

// The tree.

func (s *stage) path() string { return s.root + "/" + key }

// nodes returns the ephemeral nodes under the root, by sequence number.
func (s *stage) nodes() []string {
	s.Helper()
	nodes, err := zktest.Ephemerals(s.admin, s.root)
	s.must(err)
	slices.SortFunc(nodes, func(a, b string) int { return strings.Compare(sequence(a), sequence(b)) })
	return nodes
}

func sequence(node string) string { return node[len(node)-10:] }

func (s *stage) awaitNodes(n int) (nodes []string) {
	s.Helper()
	s.eventually(func() error {
		if nodes = s.nodes(); len(nodes) != n {
			return fmt.Errorf("there are %d nodes, want %d: %.1000q", len(nodes), n, strings.Join(nodes, " "))
		}
		return nil
	})
	return nodes
}

func (s *stage) stat(node string) *zk.Stat {
	s.Helper()
	_, stat, err := s.admin.Get(node)
	s.must(err)
	return stat
}

// makePath creates a persistent node and its missing ancestors.
func (s *stage) makePath(node string) {
	s.Helper()
	if parent := path.Dir(node); parent != "/" {
		s.makePath(parent)
	}
	if _, err := s.admin.Create(node, nil, 0, openToAll); !errors.Is(err, zk.ErrNodeExists) {
		s.must(err)
	}
}

// watches reports whether g has a data watch on node.
func (s *stage) watches(g *zkguard.Guard, node string) bool {
	s.Helper()
	session := fmt.Sprintf("%#x", uint64(g.Stats().SessionID))
	for _, server := range s.cluster.Servers {
		table, err := server.FourLetter("wchc") // each session, and then its paths
		s.must(err)
		var owner string
		for word := range strings.FieldsSeq(table) {
			if word[0] != '/' {
				owner = word
			} else if word == node && owner == session {
				return true
			}
		}
	}
	return false
}

func isOp(op faultproxy.Op) func(faultproxy.Request) bool {
	return func(r faultproxy.Request) bool { return r.Op == op && !r.Probe }
}
