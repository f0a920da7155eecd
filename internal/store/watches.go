package store

// Watch names what one watch observes: a node's data (Get) or children (List).
type Watch struct {
	Verb Verb
	Path string
}

// Watches are the armed watches of one connection. ZooKeeper's cannot be
// removed, so all watchers of a path share one. The owner does the locking.
type Watches map[Watch]chan struct{}

// Arm returns the watch's channel, and whether the watch is new.
func (ws Watches) Arm(w Watch) (changed <-chan struct{}, fresh bool) {
	if ws[w] == nil {
		ws[w], fresh = make(chan struct{}), true
	}
	return ws[w], fresh
}

// Fire triggers a watch, if it is armed.
func (ws Watches) Fire(w Watch) {
	if changed := ws[w]; changed != nil {
		close(changed)
		delete(ws, w)
	}
}

// FireAll triggers every watch.
func (ws Watches) FireAll() {
	for w := range ws {
		ws.Fire(w)
	}
}
