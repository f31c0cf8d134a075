// Package startup holds what muster's own programs do first. It changes settings of the whole process, which is why
// no library calls it.
package startup

import (
	"runtime"
	"runtime/debug"
)

// PutOffCollection lets the heap reach 20 MiB, five times Go's usual, before the first garbage collection. Most
// commands end sooner, and a function has started by then. GOGC applies from that collection on.
func PutOffCollection() {
	usual := debug.SetGCPercent(500)
	// Nothing holds this array, so its cleanup runs after the first collection.
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
