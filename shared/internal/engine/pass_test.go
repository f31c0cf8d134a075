package engine

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/ledger/memory"
	"github.com/muster/muster/shared/internal/resource"
)

// thing is one resource with a colour. Its kind carries no stamp, so only the ledger says whose it is.
type thing struct {
	*testing.T
	engine *Engine
	live   resource.Observation
	// beforeRead runs once. So does refuse, in place of a write. readErr fails one read.
	beforeRead func()
	refuse     func() error
	readErr    error
	// hidden makes the service deny that it exists, and refuse every write.
	hidden bool
	// tokens are those of every write that was sent.
	tokens []string
}

func newThing(t *testing.T) *thing {
	kind := new(resource.Kind)
	kind.Name = "thing"
	th := &thing{T: t, live: resource.Observation{Status: resource.Absent}}
	th.engine = New(ledger.Ledger{Store: memory.New(), Owner: "a"}, []*resource.Kind{kind}, time.Now, false)
	th.live.Plan = func(change resource.Change) ([]resource.Step, error) {
		if len(change.Diff) == 0 {
			return nil, nil
		}
		return []resource.Step{{Name: "write", Run: func(_ context.Context, token string, _ resource.Memo) error {
			th.tokens = append(th.tokens, token)
			if refuse := th.refuse; refuse != nil {
				th.refuse = nil
				return refuse()
			}
			th.live.Status, th.live.Fields = resource.Ready, change.Target
			return nil
		}}}, nil
	}
	return th
}

func (th *thing) observe(ctx context.Context, _ resource.Memo) (resource.Observation, error) {
	if th.hidden {
		denied := resource.Permanentf("permission denied")
		if !resource.IsCreating(ctx) {
			return resource.Observation{}, denied
		}
		th.refuse = func() error { return denied }
		return resource.Observation{Status: resource.Absent, Plan: th.live.Plan}, nil
	}
	if before := th.beforeRead; before != nil {
		th.beforeRead = nil
		before()
	}
	err := th.readErr
	th.readErr = nil
	return th.live, err
}

// paint makes one pass, and checks how that ends and which colour it leaves.
func (th *thing) paint(colour string, want State, left string) Entry {
	th.Helper()
	desired := resource.Desired{
		Ref: resource.Ref{Kind: "thing", ID: "one"}, Fields: resource.Fields{"colour": colour}, Observe: th.observe,
	}
	caller := Caller{Event: colour, Log: slog.New(slog.DiscardHandler), Journal: &Journal{}}
	entry := th.engine.Apply(th.Context(), caller, []Request{{Desired: desired, Claimant: "rule"}})[0]
	if entry.State != want || th.live.Fields["colour"] != left {
		th.Fatalf("painting it %s is %s (%s), and leaves %v", colour, entry.State, entry.Reason, th.live.Fields)
	}
	return entry
}

func TestWhatAnotherWorkerHasJustCreatedIsNoStrangers(t *testing.T) {
	th := newThing(t)
	th.beforeRead = func() { th.paint("blue", Settled, "blue") }
	th.paint("red", Waiting, "blue")
	th.paint("red", Settled, "red")
}

func TestARefusedChangeFailsOnlyIfTheResourceIsStillThere(t *testing.T) {
	th := newThing(t)
	th.paint("blue", Settled, "blue")
	th.refuse = func() error { return resource.Permanentf("no such colour") }
	th.paint("octarine", Failed, "blue")
	th.refuse = func() error {
		th.readErr = errors.New("no answer")
		return resource.Permanentf("not found")
	}
	th.paint("red", Waiting, "blue")
	th.refuse = func() error {
		th.live.Status, th.live.Fields = resource.Absent, nil
		return resource.Permanentf("not found")
	}
	th.paint("red", Settled, "red")
}

func TestAHiddenResourceKeepsItsUnansweredWrite(t *testing.T) {
	th := newThing(t)
	th.paint("blue", Settled, "blue")
	th.refuse = func() error { return errors.New("no answer") }
	th.paint("red", Waiting, "blue")
	th.hidden = true
	th.paint("red", Failed, "blue")
	row, err := th.engine.Records.Get(t.Context(), Key(resource.Ref{Kind: "thing", ID: "one"}))
	if err != nil || row.Value.Intent == nil || row.Value.Intent.Accepted {
		t.Errorf("the record is %+v: %v", row, err)
	}
}

func TestACreationWhoseReplyWasLostIsReportedThoughAStrangerHasChangedIt(t *testing.T) {
	th := newThing(t)
	th.refuse = func() error {
		th.live.Status, th.live.Fields = resource.Ready, resource.Fields{"colour": "a stranger's"}
		return errors.New("no answer")
	}
	th.paint("red", Waiting, "a stranger's")
	if entry := th.paint("red", Settled, "red"); entry.Action != Created {
		t.Errorf("the action is %q", entry.Action)
	}
}

func TestAnUnansweredWriteKeepsItsTokenWhenAnOlderOneLandsLate(t *testing.T) {
	th := newThing(t)
	th.paint("blue", Settled, "blue")
	for _, colour := range []string{"green", "red"} {
		th.refuse = func() error { return errors.New("no answer") }
		th.paint(colour, Waiting, "blue")
	}
	th.live.Fields = resource.Fields{"colour": "green"}
	th.paint("red", Waiting, "red") // it looks again once the doubt has passed
	if red := th.tokens[2:]; len(red) != 2 || red[0] != red[1] {
		t.Errorf("red was sent under the tokens %v", red)
	}
}
