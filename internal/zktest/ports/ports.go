// Package ports reserves loopback ports for servers that stop and start again on the same address.
package ports

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// The range lies below the ports that Linux and macOS hand out by themselves,
// so no outgoing connection takes the port of a server that is down.
const first, count = 10000, 20000

// Port is a TCP port that no other Reserve, in any process, returns until it is released.
type Port struct {
	Number int
	claim  net.PacketConn // the UDP port of the same number, which the kernel frees if we die
}

// Reserve finds a free port.
func Reserve() (Port, error) {
	var err error
	for range 100 {
		p := Port{Number: first + rand.IntN(count)}
		if p.claim, err = net.ListenPacket("udp", p.Addr()); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", p.Addr()); err == nil {
			return p, probe.Close()
		}
		p.Release()
	}
	return Port{}, fmt.Errorf("no free loopback port: %w", err)
}

// Addr is the port as host:port.
func (p Port) Addr() string { return "127.0.0.1:" + strconv.Itoa(p.Number) }

// Release gives the port back.
func (p Port) Release() { _ = p.claim.Close() }
