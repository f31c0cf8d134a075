// Package headroom gives the heap and the stacks room ahead of need. Go starts both small, and has no setting for either.
package headroom

import "sync"

// GrowHeap makes a reserve, once, and keeps it. That counts as live heap, which puts each garbage collection that much
// further off. Without it a short run spends a sixth of its processor time collecting. Nothing touches the reserve.
var GrowHeap = reserve(10 << 20)

// GrowHeapToServe adds a larger one. A server keeps little and allocates much, so a busy one would otherwise collect
// many times a second.
var GrowHeapToServe = reserve(32 << 20)

func reserve(size int) func() []byte {
	return sync.OnceValue(func() []byte { return make([]byte, size) })
}

// GrowStack is for the start of a goroutine that will call an SDK or the ledger. Those calls go deep, and Go copies
// the stack each time that it doubles. At the start there is little to copy.
//
//go:noinline
func GrowStack() {
	var frame [24 << 10]byte
	use(frame[:])
}

// use keeps the compiler from dropping the frame.
//
//go:noinline
func use([]byte) {}
