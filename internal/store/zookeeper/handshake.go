package zookeeper

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/zkguard/zkguard/internal/store"
)

const passwordSize = 16

// greeting is the part of the handshake that both sides send.
type greeting struct {
	TimeoutMillis int32
	Session       int64
	PasswordSize  int32
	Password      [passwordSize]byte
}

// connect returns a connection that is ready for requests, in the current
// session or, if that has expired, in a new one.
func (s *Store) connect(ctx context.Context, host, address string, patience time.Duration) (*conn, error) {
	attempt, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	socket, err := s.dial(attempt, host, address)
	if err != nil {
		return nil, err
	}
	inTime := context.AfterFunc(attempt, func() { _ = socket.Close() })
	c, err := s.establish(socket, address)
	if !inTime() {
		err = fmt.Errorf("%s did not answer within %v", address, patience.Round(time.Millisecond))
	}
	if err == nil {
		return c, nil
	}
	_ = socket.Close()
	if c != nil {
		c.close()
	}
	if errors.Is(err, store.ErrExpired) {
		return s.connect(ctx, host, address, s.patience(1))
	}
	return nil, err
}

func (s *Store) dial(ctx context.Context, host, address string) (net.Conn, error) {
	if s.config.TLS == nil {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	config := s.config.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName = host
	}
	socket, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("TLS connection to %s: %w", address, explainHangUp(err, "this may not be its secure port"))
	}
	return socket, nil
}

// explainHangUp adds the likely reason to a server's closing of the socket, for which it gives none.
func explainHangUp(err error, reason string) error {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("it hung up (%w): %s", err, reason)
	}
	return err
}

// establish may return a connection along with an error; the caller closes it.
func (s *Store) establish(socket net.Conn, address string) (*conn, error) {
	ask := greeting{TimeoutMillis: int32(s.config.SessionTimeout.Milliseconds()), PasswordSize: passwordSize}
	resumed := s.session != nil
	if resumed {
		ask.Session, ask.Password = s.session.id, s.session.password
	}
	sent := time.Now()
	granted, reply, err := handshake(socket, ask)
	if err != nil {
		err = explainHangUp(err, "it may have no quorum, have too many connections from this host, or expect TLS or another certificate")
		return nil, fmt.Errorf("handshake with %s: %w", address, err)
	}
	if granted.Session == 0 || granted.TimeoutMillis <= 0 {
		if !resumed {
			return nil, fmt.Errorf("%s granted no session", address)
		}
		s.config.Logger.Warn("ZooKeeper session expired", "session", fmt.Sprintf("%#x", s.session.id))
		s.session.currentLease().End(store.ErrExpired)
		s.session = nil
		return nil, store.ErrExpired
	}

	timeout := time.Duration(granted.TimeoutMillis) * time.Millisecond
	if !resumed {
		s.session = newSession(granted, leaseEnd(sent, timeout))
	} else if timeout < s.session.timeout {
		s.session.shorten(leaseEnd(sent, timeout))
	}
	s.session.timeout = timeout

	c, err := newConn(newWire(socket, reply, sent, timeout), s.session, address, s.config.ACL)
	if err != nil {
		return nil, err
	}
	if s.config.Digest != "" {
		if err := c.client.AddAuth("digest", []byte(s.config.Digest)); err != nil {
			return c, fmt.Errorf("digest authentication with %s: %w", address, err)
		}
	}
	// A deposed leader also resumes sessions. A commit proves that this server
	// is current, and so that it shows all that our earlier connections did.
	if resumed && !c.probe() {
		return c, fmt.Errorf("%s has no quorum", address)
	}
	return c, nil
}

// handshake returns the server's greeting, and the frame that held it.
func handshake(socket net.Conn, ask greeting) (granted greeting, frame []byte, err error) {
	// LastZxid stays zero: the probe after a resume does its job, and an
	// ensemble that was rebuilt would refuse a higher one for ever.
	request := struct {
		Size, Protocol int32
		LastZxid       int64
		Greeting       greeting
	}{Greeting: ask}
	request.Size = int32(binary.Size(request) - 4)
	if err := binary.Write(socket, binary.BigEndian, request); err != nil {
		// A server that refuses a certificate hangs up early; its alert says more.
		if _, alert := socket.Read(make([]byte, 1)); isRefusal(alert) {
			err = alert
		}
		return granted, nil, err
	}

	var size uint32
	if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
		return granted, nil, err
	}
	if size < 4 || size > 256 {
		return granted, nil, errors.New("the peer is no ZooKeeper server, or it expects TLS")
	}
	frame = binary.BigEndian.AppendUint32(nil, size)
	frame = append(frame, make([]byte, size)...)
	if _, err := io.ReadFull(socket, frame[4:]); err != nil {
		return granted, nil, err
	}
	err = binary.Read(bytes.NewReader(frame[8:]), binary.BigEndian, &granted)
	return granted, frame, err
}

// isRefusal reports whether err is about credentials, so that trying again will not help.
func isRefusal(err error) bool {
	var untrusted *tls.CertificateVerificationError
	var alert *net.OpError
	return errors.As(err, &untrusted) || errors.Is(err, zk.ErrAuthFailed) ||
		errors.As(err, &alert) && alert.Op == "remote error"
}
