package engine

import (
	"time"

	"github.com/muster/muster/shared/internal/ledger"
)

const (
	// settleTime is how long a write may take to show in reads, counted from when it was sent.
	settleTime = time.Minute
	// doubtTime is how long after its intent a write may land: it may have been sent at the very end of its pass.
	doubtTime = ledger.PassTime + settleTime
)

// Unconfirmed is all that is known of a resource's writes whose effect no read has shown yet.
// Its methods use no clock and no client.
type Unconfirmed struct {
	// Intent is the latest write.
	Intent *Intent `json:"intent,omitempty"`
	// Doubt stands for earlier writes that got no answer.
	Doubt Doubt `json:"doubt,omitzero"`
}

// Intent is a write, recorded before it is made and kept until a read shows what became of it.
type Intent struct {
	Step   string `json:"step"`
	Action Action `json:"action"`
	Token  string `json:"token"`
	// By is the event that asked for it.
	By string    `json:"by"`
	At time.Time `json:"at"`
	// Goal and Before are digests of what was wanted and of what was read.
	Goal   string `json:"goal"`
	Before string `json:"before"`
	// Accepted says that the service answered the write with success.
	Accepted bool `json:"confirmed,omitempty"`
	// Last says that the plan had no step after this one.
	Last bool `json:"last,omitempty"`
}

// Doubt is what remains of writes that got no answer and were given up or sent again. They may still take effect.
type Doubt struct {
	Until time.Time `json:"until"`
	// Goal is the digest of what they were for, and empty if they were for different things.
	Goal string `json:"goal,omitempty"`
}

func (d Doubt) holds(now time.Time) bool { return now.Before(d.Until) }

// sighting is a fresh read of the resource, and what the engine would do about it.
type sighting struct {
	// read and goal are digests, as in an Intent.
	read, goal string
	// step is the next step's name, and empty when there is nothing to write.
	step string
}

// review compares the latest write with a fresh read. It returns the write if the read has changed since.
//
// It returns wait when the write may yet take effect, or has and the read lags. To act on such a read would repeat a
// write, leave an orphan behind a deletion, or call a resource present that is about to go.
func (u *Unconfirmed) review(seen sighting, now time.Time) (landed *Intent, wait bool) {
	intent := u.Intent
	if intent == nil {
		return nil, false
	}
	changed := seen.read != intent.Before
	if changed {
		landed = intent
	}
	sameGoal := seen.goal == intent.Goal
	sameStep := sameGoal && seen.step == intent.Step
	// A change could also be the work of a stranger or of an earlier write, and then this one is still on its way.
	if !changed || sameStep || u.Doubt.holds(intent.At) {
		u.doubtIfUnanswered()
	}
	switch {
	case sameStep && !intent.Accepted:
		// The intent stays, so that the step is sent again with the same token.
	case changed,
		sameGoal && !sameStep, // the step changed no field, and the plan has moved on
		!now.Before(intent.At.Add(settleTime)),
		!intent.Accepted && seen.step != "": // the doubt makes this goal look again later
		u.Intent = nil
	default:
		return nil, true
	}
	return landed, false
}

func (u *Unconfirmed) doubtIfUnanswered() {
	if u.Intent.Accepted {
		return
	}
	goal := u.Intent.Goal
	if u.Doubt.holds(u.Intent.At) && u.Doubt.Goal != goal {
		goal = ""
	}
	u.Doubt = Doubt{Until: u.Intent.At.Add(doubtTime), Goal: goal}
}

// begin records a write. It reports whether this repeats an unanswered one, whose token it then keeps.
func (u *Unconfirmed) begin(intent Intent) (repeats bool) {
	if repeats = u.Intent != nil; repeats {
		intent.Token = u.Intent.Token
	}
	u.Intent = &intent
	return repeats
}

// giveUp forgets the latest write. Only an answer settles a write, so one that had none stays in doubt.
func (u *Unconfirmed) giveUp() {
	if u.Intent != nil {
		u.doubtIfUnanswered()
		u.Intent = nil
	}
}

// threatens reports whether a write for another goal may still land, and undo this goal.
func (u *Unconfirmed) threatens(goal string, now time.Time) bool {
	return u.Doubt.holds(now) && u.Doubt.Goal != goal
}

// allSent reports whether the service has accepted the last write that this goal needs.
func (u *Unconfirmed) allSent(goal string) bool {
	return u.Intent != nil && u.Intent.Accepted && u.Intent.Last && u.Intent.Goal == goal
}

// none reports whether no write can still take effect unseen.
func (u *Unconfirmed) none(now time.Time) bool { return u.Intent == nil && !u.Doubt.holds(now) }
