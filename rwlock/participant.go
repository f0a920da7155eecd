package rwlock

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"strings"
	"time"

	"github.com/zkguard/zkguard/internal/nodedata"
	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// Participant is a node that holds a lock or waits for it. Its text comes from
// other processes and can be anything; escape it before it reaches a terminal.
type Participant struct {
	Node    string // the node's path
	Mode    Mode
	Holding bool
	Since   time.Time // when the hold began if the node says so, or else when it queued
	Token   int64     // the node's czxid, or the write node's after a downgrade

	Service     string
	Host        string
	PID         int
	Label       string
	Traceparent string // W3C trace context of the caller's wait span

	Hot     bool   // the node serves many short holds, and may be kept while idle
	Revoked bool   // its owner has been asked to leave; Curator's Revoker erases the fields above
	Data    string // what another kind of client stored, cut to 256 bytes
}

// TraceID returns the ID of the participant's trace, or "".
func (p Participant) TraceID() string {
	const idDigits = 32
	if parts := strings.Split(p.Traceparent, "-"); len(parts) >= 4 && len(parts[1]) == idDigits {
		return parts[1]
	}
	return ""
}

// String describes the participant in one line, with its text quoted.
func (p Participant) String() string {
	text := fmt.Sprintf("a %v lock", p.Mode)
	if p.Service != "" {
		text += fmt.Sprintf(" of %q (pid %d)", p.Service, p.PID)
	}
	if p.Host != "" {
		text += fmt.Sprintf(" on %q", p.Host)
	} else {
		text += fmt.Sprintf(" at %q", p.Node)
	}
	if p.Label != "" {
		text += fmt.Sprintf(", label %q", p.Label)
	}
	if id := p.TraceID(); id != "" {
		text += fmt.Sprintf(", trace %q", id)
	}
	return text
}

func (p *Participant) participant() Participant { return *p }

func (p *Participant) setOwner(o nodedata.Owner) {
	p.Service, p.Host, p.Label, p.Traceparent = clip(o.Service), clip(o.Host), clip(o.Label), clip(o.Traceparent)
	p.PID, p.Hot, p.Revoked = o.PID, o.Hot, o.Revoked
	p.Token = cmp.Or(o.Token, p.Token)
	if o.Since != 0 {
		p.Since = time.UnixMilli(o.Since)
	}
}

// clip bounds what another process can put into our errors and spans.
func clip[T string | []byte](text T) string { return string(text[:min(len(text), maxLabelBytes)]) }

// readParticipant describes a node from the answer to a Get, which may have been denied.
func readParticipant(nodePath string, got store.Result, holding bool) *Participant {
	parsed, _ := queue.Parse(path.Base(nodePath))
	p := &Participant{Node: nodePath, Mode: Mode(parsed.Kind), Holding: holding, Since: got.Stat.Created, Token: got.Stat.Czxid}
	if owner, ours := nodedata.Decode(got.Data); ours {
		p.setOwner(owner)
	} else if p.Revoked = string(got.Data) == nodedata.Revoke; !p.Revoked {
		p.Data = clip(got.Data)
		if _, err := netip.ParseAddr(p.Data); err == nil { // Curator stores its address
			p.Host = p.Data
		}
	}
	return p
}

// owner is what a node says when it stands for h.
func (h *Handle) owner() nodedata.Owner {
	o := h.lane.client.owner
	o.Label, o.Limit = h.opts.Label, h.lane.limit
	if h.opts.Observer != nil {
		o.Traceparent = h.opts.Observer.Traceparent()
	}
	return o
}

func (h *Handle) participant() Participant {
	p := Participant{Node: h.node.path, Mode: h.mode, Holding: true, Since: h.since, Token: h.node.token}
	p.setOwner(h.owner())
	return p
}
