package engine

import (
	"testing"
	"time"
)

var sent = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func create(accepted bool) *Intent {
	return &Intent{Step: "create", Token: "first", At: sent, Goal: "present", Before: "nothing", Accepted: accepted}
}

func TestReviewOfAnUnconfirmedWrite(t *testing.T) {
	var (
		unchanged = sighting{read: "nothing", goal: "present", step: "create"}
		created   = sighting{read: "a machine", goal: "present"}
		unwanted  = sighting{read: "nothing", goal: "absent"}
		otherwise = sighting{read: "nothing", goal: "larger", step: "create"}
		movedOn   = sighting{read: "nothing", goal: "present", step: "start"}
		stillDue  = sighting{read: "another's work", goal: "present", step: "create"}
		doubt     = Doubt{Until: sent.Add(doubtTime), Goal: "present"}
		earlier   = Doubt{Until: sent.Add(time.Second), Goal: "absent"}
	)
	for name, row := range map[string]struct {
		state              Unconfirmed
		seen               sighting
		after              time.Duration
		landed, wait, kept bool
		doubt              Doubt
	}{
		"no write":                     {seen: unchanged},
		"accepted, and shown":          {state: Unconfirmed{Intent: create(true)}, seen: created, landed: true},
		"accepted, and the read lags":  {state: Unconfirmed{Intent: create(true)}, seen: unchanged, wait: true, kept: true},
		"accepted, and never shown":    {state: Unconfirmed{Intent: create(true)}, seen: unchanged, after: settleTime},
		"accepted, changing no field":  {state: Unconfirmed{Intent: create(true)}, seen: movedOn},
		"accepted, and then unwanted":  {state: Unconfirmed{Intent: create(true)}, seen: unwanted, wait: true, kept: true},
		"accepted, and then different": {state: Unconfirmed{Intent: create(true)}, seen: otherwise, wait: true, kept: true},
		"unanswered, and shown":        {state: Unconfirmed{Intent: create(false)}, seen: created, landed: true},
		"unanswered, and not shown": {
			state: Unconfirmed{Intent: create(false)}, seen: unchanged, kept: true, doubt: doubt,
		},
		"unanswered for long": {
			state: Unconfirmed{Intent: create(false)}, seen: unchanged, after: time.Hour, kept: true, doubt: doubt,
		},
		"unanswered, and then unwanted": {
			state: Unconfirmed{Intent: create(false)}, seen: unwanted, wait: true, kept: true, doubt: doubt,
		},
		"unanswered, and then different": {state: Unconfirmed{Intent: create(false)}, seen: otherwise, doubt: doubt},
		"unanswered twice, and one shown": {
			state: Unconfirmed{Intent: create(false), Doubt: earlier}, seen: created, landed: true,
			doubt: Doubt{Until: doubt.Until},
		},
		"unanswered twice, and the earlier one shown": {
			state: Unconfirmed{Intent: create(false), Doubt: earlier}, seen: stillDue, landed: true, kept: true,
			doubt: Doubt{Until: doubt.Until},
		},
		"unanswered, and a stranger's change shown": {
			state: Unconfirmed{Intent: create(false)}, seen: stillDue, landed: true, kept: true, doubt: doubt,
		},
		"accepted, and due again": {state: Unconfirmed{Intent: create(true)}, seen: stillDue, landed: true},
	} {
		t.Run(name, func(t *testing.T) {
			landed, wait := row.state.review(row.seen, sent.Add(row.after))
			kept := row.state.Intent != nil
			if (landed != nil) != row.landed || wait != row.wait || kept != row.kept || row.state.Doubt != row.doubt {
				t.Errorf("landed %t, wait %t, intent kept %t, doubt %v", landed != nil, wait, kept, row.state.Doubt)
			}
		})
	}
}

func TestOnlyARepeatKeepsItsToken(t *testing.T) {
	u := Unconfirmed{Intent: create(false)}
	if repeats := u.begin(Intent{Token: "second"}); !repeats || u.Intent.Token != "first" {
		t.Errorf("a repeat has the token %q", u.Intent.Token)
	}
	u.giveUp()
	if repeats := u.begin(Intent{Token: "third"}); repeats || u.Intent.Token != "third" {
		t.Errorf("a new write has the token %q", u.Intent.Token)
	}
}

func TestOnlyAnAnswerSettlesAWrite(t *testing.T) {
	answered, unanswered := Unconfirmed{Intent: create(true)}, Unconfirmed{Intent: create(false)}
	answered.giveUp()
	unanswered.giveUp()
	if !answered.none(sent) {
		t.Error("a write that was answered stays in doubt")
	}
	if unanswered.none(sent) || !unanswered.threatens("absent", sent) || unanswered.threatens("present", sent) {
		t.Errorf("an unanswered create should threaten a deletion, and only that: %+v", unanswered)
	}
	if end := sent.Add(doubtTime); !unanswered.none(end) || unanswered.threatens("absent", end) {
		t.Error("the doubt does not end")
	}
}
