package rwlock

import (
	"errors"
	"fmt"
	"time"

	"github.com/zkguard/zkguard/internal/queue"
	"github.com/zkguard/zkguard/internal/store"
)

// renumber deals with a parent whose sequence counter has run out. It deletes
// the node, waits for earlier contenders to finish, and deletes the parent so
// that it is made anew. It returns errRenumber if the lane should try again.
func (n *node) renumber() error {
	l := n.lane
	if err := n.delete(); err != nil && !errors.Is(err, errNodeGone) {
		return err
	}
	var exhausted int64 // the parent's czxid
	for {
		listing, err := n.askOne(store.Op{Verb: store.List, Path: l.path, Watch: true})
		if errors.Is(err, store.ErrNoNode) || err == nil && exhausted != 0 && listing.Stat.Czxid != exhausted {
			return errRenumber
		} else if err != nil {
			return at(l.path, err)
		}
		exhausted = listing.Stat.Czxid

		line := queue.Line(listing.Children)
		if listing.Stat.DataSize > 0 || len(line) < len(listing.Children) {
			return errExhausted(l.path, errors.New("it has data or nested keys"))
		}
		if len(line) == 0 {
			_, err := n.askOne(store.Op{Verb: store.Delete, Path: l.path, Version: listing.Stat.Version})
			if errors.Is(err, store.ErrDenied) {
				return errExhausted(l.path, err)
			}
			return errRenumber
		}
		if !line[len(line)-1].Exhausted() && line[len(line)-1].Seq < 1<<30 {
			return errRenumber // someone else has already made it anew
		}
		if first := line[0]; !first.Exhausted() {
			l.update(func(now time.Time) {
				if !l.owns(first.Name) {
					l.blame.blockedBy(readParticipant(l.path+"/"+first.Name, store.Result{}, true), now)
					n.outwaits = WaitForHolders
				}
			})
		}
		if err := n.pause(listing.Changed, 0); err != nil {
			return err
		}
	}
}

func errExhausted(path string, obstacle error) error {
	return fmt.Errorf("the sequence counter of %q has run out, and it cannot be made anew (%w); "+
		"to reset it, save its data, delete it with `zkCli.sh deleteall` while no lock under it is held, and create it again", path, obstacle)
}
