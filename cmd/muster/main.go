// Muster keeps load balancers, Consul and VMs in step with events. This is its command line.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/muster/muster/internal/startup"
)

// version is set by a release's linker flags.
var version string

func main() {
	startup.PutOffCollection()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal stops cleanly, and a second one at once.
	context.AfterFunc(ctx, stop)
	a := &app{stdin: os.Stdin, out: newPrinter(os.Stdout), err: newPrinter(os.Stderr)}
	os.Exit(a.run(ctx, os.Args[1:]))
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
