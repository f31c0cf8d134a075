package contain

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Group does work side by side, as an errgroup does. A panic is an error of the work that it happened in.
type Group struct{ running *errgroup.Group }

// NewGroup returns a group that does so many things at once.
func NewGroup(atOnce int) Group { return limited(new(errgroup.Group), atOnce) }

// NewGroupWithContext is NewGroup with a context that ends at the group's first error.
func NewGroupWithContext(ctx context.Context, atOnce int) (Group, context.Context) {
	running, ctx := errgroup.WithContext(ctx)
	return limited(running, atOnce), ctx
}

func limited(running *errgroup.Group, atOnce int) Group {
	running.SetLimit(atOnce)
	return Group{running}
}

// Go starts the work as soon as the group has room.
func (g Group) Go(work func() error) { g.running.Go(func() error { return Run(work) }) }

// Wait returns the first error, once all the work has ended.
func (g Group) Wait() error { return g.running.Wait() }
