// Muster keeps load balancers, Consul and VMs in step with events. This is its command line.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
)

// version is set by a release's linker flags.
var version string

func main() {
	putOffFirstCollection()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal stops cleanly, and a second one at once.
	context.AfterFunc(ctx, stop)
	a := &app{stdin: os.Stdin, out: newPrinter(os.Stdout), err: newPrinter(os.Stderr)}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// putOffFirstCollection lets the heap reach 20 MiB, five times Go's usual, before GOGC applies. Most commands end sooner.
func putOffFirstCollection() {
	usual := debug.SetGCPercent(500)
	// Nothing holds this array, so its cleanup runs after the first collection.
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
