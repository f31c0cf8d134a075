package contain_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/muster/muster/shared/internal/contain"
)

func TestAPanicFailsTheGroupAndSparesItsOtherWork(t *testing.T) {
	group, done := contain.NewGroup(1), false
	group.Go(func() error { panic("no such pod") })
	group.Go(func() error { done = true; return nil })
	if err := group.Wait(); err == nil || !strings.Contains(err.Error(), "no such pod") || !done {
		t.Errorf("got %v, and the other work done: %t", err, done)
	}
}

func TestAPanicEndsTheGroupsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group, ctx := contain.NewGroupWithContext(t.Context(), 2)
		group.Go(func() error { <-ctx.Done(); return ctx.Err() })
		group.Go(func() error { panic("no such node") })
		if err := group.Wait(); err == nil || !strings.Contains(err.Error(), "no such node") {
			t.Errorf("got %v, want the panic", err)
		}
	})
}
