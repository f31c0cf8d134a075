// Package headroom gives the heap and the stacks room ahead of need. Go starts both small, and has no setting for either.
package headroom

import (
	"runtime"
	"runtime/debug"
	"sync"
)

// reserve counts as live heap, which puts each garbage collection that much further off. Without it a short run spends
// a sixth of its processor time collecting. Nothing touches it, so it takes no memory itself.
var reserve [][]byte

// startPercent puts the first collection at 20 MiB, five times Go's usual. Otherwise making the reserve would set it off.
const startPercent = 500

func init() {
	usual := debug.SetGCPercent(startPercent)
	reserve = append(reserve, make([]byte, 10<<20))
	// Nothing holds this array, so its cleanup runs after the first collection.
	runtime.AddCleanup(new([64]byte), restorePercent, usual)
}

// restorePercent puts GOGC back in force, unless the program has since chosen a percent of its own.
func restorePercent(usual int) {
	if chosen := debug.SetGCPercent(usual); chosen != startPercent {
		debug.SetGCPercent(chosen)
	}
}

// GrowHeap adds to the reserve, once. A server keeps little and allocates much, so a busy one would otherwise collect
// garbage many times a second.
var GrowHeap = sync.OnceFunc(func() { reserve = append(reserve, make([]byte, 32<<20)) })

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
