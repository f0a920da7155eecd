package zookeeper

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// From ZooKeeper's protocol. A request starts with size, xid and opcode; a
// reply with size, xid, zxid and error code.
const (
	xidPing     = -2
	xidFarewell = -100 // ours; go-zookeeper ignores replies with negative xids
	opPing      = 11
	opAuth      = 100
	opClose     = -11
	replyHeader = 20
)

const (
	largestRequest  = 256 << 10 // far above our paths, data and any sensible ACL
	largestReply    = 64 << 20
	farewellTimeout = 2 * time.Second
)

// wire is the socket as go-zookeeper sees it. It replays a handshake already
// made, sends several requests in one write, and notes what go-zookeeper keeps
// to itself: when pings are answered, and the zxid of each reply.
type wire struct {
	net.Conn
	timeout   time.Duration
	sightings sightings

	failed     context.Context // ends, with the cause, when the socket does
	markFailed context.CancelCauseFunc
	idle       func()        // reports that go-zookeeper decodes nothing more
	idled      chan struct{} // closed by idle
	quit       func()        // reports that go-zookeeper has been closed
	quitted    chan struct{} // closed by quit

	// Owned by go-zookeeper's reader.
	in     *bufio.Reader
	frame  []byte
	unread []byte

	outMu   sync.Mutex
	out     *bufio.Writer
	greeted bool

	next    atomic.Pointer[request] // the request that the next Write carries
	awaitMu sync.Mutex
	awaited map[int32]*request
}

// request follows one call through go-zookeeper.
type request struct {
	// left gets a value when the request is written, and one when its call returns.
	left chan struct{}
	zxid atomic.Int64
}

func newWire(socket net.Conn, handshakeReply []byte, handshakeSent time.Time, timeout time.Duration) *wire {
	w := &wire{
		Conn: socket, timeout: timeout, unread: handshakeReply,
		in: bufio.NewReaderSize(socket, 32<<10), out: bufio.NewWriterSize(socket, 32<<10),
		idled: make(chan struct{}), quitted: make(chan struct{}), awaited: map[int32]*request{},
	}
	w.sightings.counted = handshakeSent
	w.failed, w.markFailed = context.WithCancelCause(context.Background())
	w.idle = sync.OnceFunc(func() { close(w.idled) })
	w.quit = sync.OnceFunc(func() { close(w.quitted) })
	return w
}

func (w *wire) fail(cause error) {
	w.markFailed(cause)
	_ = w.Conn.Close()
}

// Read holds a failure back until go-zookeeper has been closed, or it would reconnect.
func (w *wire) Read(p []byte) (int, error) {
	if len(w.unread) == 0 {
		if err := w.readFrame(); err != nil {
			w.fail(err)
			w.idle()
			<-w.quitted
			return 0, io.EOF
		}
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *wire) readFrame() error {
	if err := w.Conn.SetReadDeadline(time.Now().Add(silence(w.timeout))); err != nil {
		return err
	}
	header, err := w.in.Peek(replyHeader)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(header)) + 4
	if size < replyHeader || size > largestReply {
		return fmt.Errorf("a reply of %d bytes", size)
	}
	w.frame = slices.Grow(w.frame[:0], size)[:size]
	if _, err := io.ReadFull(w.in, w.frame); err != nil {
		return err
	}
	switch xid := int32At(w.frame, 4); xid {
	case xidFarewell:
		return errors.New("session closed")
	case xidPing:
		if code := int32At(w.frame, 16); code != 0 {
			return fmt.Errorf("a ping failed with code %d", code)
		}
		w.sightings.ponged(time.Now())
	default:
		w.awaitMu.Lock()
		if r := w.awaited[xid]; r != nil {
			r.zxid.Store(int64(binary.BigEndian.Uint64(w.frame[8:])))
			delete(w.awaited, xid)
		}
		w.awaitMu.Unlock()
	}
	w.unread = w.frame
	return nil
}

// Write takes one whole frame. It never fails: Read reports for both directions.
func (w *wire) Write(frame []byte) (int, error) {
	w.outMu.Lock()
	defer w.outMu.Unlock()
	switch op := int32At(frame, 8); {
	case !w.greeted:
		w.greeted = true
	case op == opPing: // we send our own
	case op == opClose:
		w.quit()
	case op == opAuth:
		_, _ = w.out.Write(frame)
		w.flushLocked()
	default:
		if r := w.next.Swap(nil); r != nil {
			w.awaitMu.Lock()
			w.awaited[int32At(frame, 4)] = r
			w.awaitMu.Unlock()
			_, _ = w.out.Write(frame) // the flush reports an error
			r.left <- struct{}{}
		}
	}
	return len(frame), nil
}

func (w *wire) flush() {
	w.outMu.Lock()
	defer w.outMu.Unlock()
	w.flushLocked()
}

func (w *wire) flushLocked() {
	if err := w.out.Flush(); err != nil {
		w.fail(err)
	}
}

// send writes a request that has no body.
func (w *wire) send(xid, op int32) {
	w.outMu.Lock()
	defer w.outMu.Unlock()
	_ = binary.Write(w.out, binary.BigEndian, [...]int32{8, xid, op}) // the flush reports an error
	w.flushLocked()
}

func (w *wire) ping() {
	w.sightings.pinged(time.Now())
	w.send(xidPing, opPing)
}

// closeSession asks the server to end the session, and waits a little for its answer.
func (w *wire) closeSession() {
	giveUp := time.AfterFunc(farewellTimeout, func() { _ = w.Close() })
	defer giveUp.Stop()
	w.send(xidFarewell, opClose)
	<-w.failed.Done()
}

// Close fails the socket.
func (w *wire) Close() error {
	w.fail(net.ErrClosed)
	return nil
}

// The wire keeps its own deadline.
func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }

func int32At(frame []byte, offset int) int32 {
	return int32(binary.BigEndian.Uint32(frame[offset:]))
}
