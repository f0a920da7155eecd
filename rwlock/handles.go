package rwlock

// handles is an intrusive list, so that queueing allocates nothing.
type handles struct {
	first, last *Handle
	len         int
}

func (list *handles) push(h *Handle) {
	h.prev = list.last
	if list.last == nil {
		list.first = h
	} else {
		list.last.next = h
	}
	list.last = h
	list.len++
}

func (list *handles) remove(h *Handle) {
	if h.prev == nil {
		list.first = h.next
	} else {
		h.prev.next = h.next
	}
	if h.next == nil {
		list.last = h.prev
	} else {
		h.next.prev = h.prev
	}
	h.prev, h.next = nil, nil
	list.len--
}

// all yields each handle in order; the one yielded may be removed.
func (list *handles) all(yield func(*Handle) bool) {
	for h := list.first; h != nil; {
		next := h.next
		if !yield(h) {
			return
		}
		h = next
	}
}
