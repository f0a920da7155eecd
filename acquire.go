package zkguard

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/zkguard/zkguard/rwlock"
	"github.com/zkguard/zkguard/tracing"
)

// acquire takes all of the hold's claims, or none. If one is lost before the
// work can start, it gives them back and starts again.
func (h *hold) acquire(ctx context.Context, opts rwlock.Options) error {
	for {
		err := h.attempt(ctx, opts)
		h.mu.Lock()
		heard := h.news
		h.mu.Unlock()
		interrupted := heard.lost != nil || heard.closing
		if err == nil && !interrupted {
			if heard.revoked {
				h.hearAfresh()
			}
			return nil
		}
		giveBack(ctx, h.claims, opts)
		if !interrupted {
			return err
		}
		h.call.Event(tracing.EventRequeued, h.claims[0].request.Key)
		h.mu.Lock()
		h.news, h.cancel = news{}, nil
		h.mu.Unlock()
	}
}

func (h *hold) attempt(ctx context.Context, opts rwlock.Options) error {
	if len(h.claims) == 1 && h.outer == nil {
		return h.claims[0].take(ctx, opts)
	}

	// Bad news of a lock that we already share in must end the wait for the next.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	h.mu.Lock()
	h.cancel = cancel
	h.mu.Unlock()

	rest := h.claims
	if len(rest) > 1 {
		var err error
		if rest, err = tryAll(ctx, rest, opts); err != nil {
			return err
		}
	}
	var longest time.Duration
	for i := range rest {
		began := time.Now()
		if err := rest[i].take(ctx, opts); err != nil {
			return err
		}
		if waited := time.Since(began); waited >= longest {
			longest, h.slowest = waited, len(h.claims)-len(rest)+i
		}
	}
	for i := range h.claims {
		h.claims[i].checkClock()
	}
	return nil
}

// tryAll asks for all claims at once, and waits for nobody. It keeps only those
// before the first that is busy, since waiting must go in lock order, and returns the rest.
func tryAll(ctx context.Context, claims []claim, opts rwlock.Options) ([]claim, error) {
	opts.Patience = rwlock.WaitForNothing
	errs := inParallel(claims, func(c *claim) error { return c.take(ctx, opts) })
	for _, err := range errs {
		if err != nil && !errors.Is(err, ErrBusy) {
			return nil, err
		}
	}
	busy := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if busy < 0 {
		return nil, nil
	}
	giveBack(ctx, claims[busy:], opts)
	return claims[busy:], nil
}

const giveBackWait = 100 * time.Millisecond

// giveBack ends claims under which nothing ran. Seeing their nodes gone is a
// courtesy to the next caller, so it adds little to a wait that has a limit.
func giveBack(ctx context.Context, claims []claim, opts rwlock.Options) {
	if !opts.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, giveBackWait)
		defer cancel()
	}
	_ = release(ctx, claims, false) // a loss harms nobody here
}

// hearAfresh forgets the revocation of any lock that was given back.
func (h *hold) hearAfresh() {
	h.mu.Lock()
	h.news.revoked = false
	h.mu.Unlock()
	for i := range h.claims {
		top := h.claims[i].outermost
		top.mu.Lock()
		h.hear(top.request.Key, top.news)
		top.mu.Unlock()
	}
}
