package store_test

import (
	"testing"

	"github.com/zkguard/zkguard/internal/chans"
	"github.com/zkguard/zkguard/internal/store"
)

func TestPostOutdatesTheStatusBefore(t *testing.T) {
	var board store.Board
	board.Post(store.Status{Server: "a"})
	first := board.Status()
	if chans.Closed(first.Changed) {
		t.Error("the latest status is outdated")
	}
	board.Post(first) // as a store does to change one field
	if !chans.Closed(first.Changed) || chans.Closed(board.Status().Changed) || board.Status().Server != "a" {
		t.Errorf("the status went from %+v to %+v", first, board.Status())
	}
}

func TestWatchersOfAPathShareOneWatch(t *testing.T) {
	watches := store.Watches{}
	data, children := store.Watch{Verb: store.Get, Path: "/a"}, store.Watch{Verb: store.List, Path: "/a"}
	first, firstIsNew := watches.Arm(data)
	second, secondIsNew := watches.Arm(data)
	other, otherIsNew := watches.Arm(children)
	if first != second || !firstIsNew || secondIsNew || !otherIsNew {
		t.Errorf("new watches: %v, %v, %v", firstIsNew, secondIsNew, otherIsNew)
	}

	watches.Fire(data)
	watches.Fire(data)
	again, isNew := watches.Arm(data)
	if !chans.Closed(first) || chans.Closed(other) || chans.Closed(again) || !isNew {
		t.Error("a watch must fire once, and alone")
	}

	watches.FireAll()
	if !chans.Closed(other) || !chans.Closed(again) || len(watches) > 0 {
		t.Errorf("%d watches are left", len(watches))
	}
}
