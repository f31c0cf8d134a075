package find_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/ledger/memory"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/resource/kindtest"
)

const (
	deleteDev  = "- thing: {state: absent}\n  find: {tags: {env: dev}}"
	stopDev    = "- thing: {state: stopped}\n  find: {tags: {env: dev}}"
	restoreDev = "- thing: {state: restored}\n  find: {tags: {env: dev}}"
)

func deleting(find string) string { return "- thing: {state: absent}\n  find: {" + find + "}" }

func (c *cloud) done(items string, texts ...string) kindtest.Result {
	c.t.Helper()
	return kindtest.Is(c.t, c.Ensure(items), dispatch.Done, texts...)
}

// noted fails the test unless the result has a note with that text on the resource.
func noted(t testing.TB, result kindtest.Result, name, text string) {
	t.Helper()
	if !slices.ContainsFunc(result.Resources, func(r dispatch.Resource) bool {
		return r.Name == name && strings.Contains(strings.Join(r.Notes, "\n"), text)
	}) {
		t.Fatalf("want a note on %s with %q, got:\n%s", name, text, kindtest.Show(result))
	}
}

func TestTheTestCloudConforms(t *testing.T) {
	for _, state := range []string{"absent", "stopped"} {
		onCloud(t, func(c *cloud) {
			kindtest.FindSuite{
				Harness: c.Harness, Kind: "thing", State: state, Writes: c.writes,
				Make: func(_ testing.TB, name string, tags map[string]string) string {
					c.add(name, day).tags = tags
					return name
				},
				Tag: func(_ testing.TB, id, key, value string) {
					c.mu.Lock()
					defer c.mu.Unlock()
					c.things[id].tags[key] = value
				},
				Stop:    func(_ testing.TB, id string) { c.things[id].stopped = true },
				Reached: func(_ testing.TB, id string) bool { return c.things[id] == nil || c.things[id].stopped },
				FailReads: func() func() {
					c.before = func(string, string) error { return errDown }
					return func() { c.before = nil }
				},
			}.Run(c.t.(*testing.T))
		})
	}
}

func TestWhatIsExemptIsSkippedWithANote(t *testing.T) {
	onCloud(t, func(c *cloud) {
		c.add("goes", day, "env=dev")
		c.add("kept", day, "env=dev", "Muster-Keep=")
		c.add("theirs", day, "env=dev", "muster-owner=other")
		c.add("pooled", day, "env=dev", "role=web")
		c.add("protected", day, "env=dev").protected = true
		c.add("used", day, "env=dev").inUse = true
		c.add("ours", day, "env=dev")
		c.done("- thing: {name: ours, state: stopped}\n  adopt: true")
		result := c.done(deleteDev+"\n- {thing: {pool: {role: web}}, if: false}", "1 matched, 6 skipped")
		c.want("kept (ours) pooled protected theirs used")
		for name, why := range map[string]string{
			"kept": "muster-keep", "theirs": "deployment other", "pooled": "pool", "protected": "protected",
			"used": "attached", "ours": "rules",
		} {
			noted(t, result, name, why)
		}
	})
}

func TestAWhereThatErrsSkipsOnlyThatResource(t *testing.T) {
	onCloud(t, func(c *cloud) {
		c.add("default", 4*day, "env=dev")
		c.add("expired", 4*day, "env=dev", "keep-for=3d")
		c.add("longer", 4*day, "env=dev", "keep-for=1w")
		c.add("typo", 4*day, "env=dev", "keep-for=forever")
		result := c.done(
			deleting(`tags: {env: dev}, where: "resource.age > duration(resource.tags[?'keep-for'].orValue('72h'))"`))
		c.want("longer typo")
		noted(t, result, "typo", "where cannot be evaluated")
	})
}

func TestKeepNewest(t *testing.T) {
	const item = "- thing: {state: absent}\n  find: {name: '*', older_than: 2d, keep_newest: 2, group_by: " +
		"resource.tags.app}"
	prepare := func(c *cloud) {
		for i := range 4 {
			c.add(fmt.Sprint("a", i), time.Duration(3+i)*day, "app=a")
		}
		c.add("a-failed", day, "app=a").unusable = true
		c.add("b-young", day, "app=b")
		c.add("b0", 9*day, "app=b")
		c.add("b1", 10*day, "app=b")
		c.add("no-app", 99*day)
	}
	t.Run("counts the usable ones of each group, whatever their age", func(t *testing.T) {
		onCloud(t, func(c *cloud) {
			prepare(c)
			noted(t, c.done(item, "3 matched, 3 kept as the newest, 1 skipped"), "no-app", "group_by")
			c.want("a-failed a0 a1 b-young b0 no-app")
		})
	})
	t.Run("acts on no part of a list", func(t *testing.T) {
		onCloud(t, func(c *cloud) {
			prepare(c)
			c.before = func(op, cursor string) error {
				if op == "list" && cursor > "b" {
					return resource.Permanent(errDown)
				}
				return nil
			}
			kindtest.Is(t, c.Ensure(item), dispatch.Failed, "list thing", errDown.Error())
			c.want("a-failed a0 a1 a2 a3 b-young b0 b1 no-app")
		})
	})
	t.Run("spares a group that has lost one of its newest since the list", func(t *testing.T) {
		onCloud(t, func(c *cloud) {
			prepare(c)
			c.before = func(op, _ string) error {
				if op == "observe" {
					delete(c.things, "a0")
				}
				return nil
			}
			noted(t, c.done(item), "a2", "among the newest")
			c.want("a-failed a1 a2 a3 b-young b0 no-app")
		})
	})
}

func TestALongListGoesOnInOtherProcesses(t *testing.T) {
	onCloud(t, func(c *cloud) {
		c.addMany(200, "env=dev")
		c.latency, c.pageSize = time.Second, 5
		event, passes := kindtest.Event(""), 0
		for result := (kindtest.Result{Outcome: dispatch.Pending}); result.Outcome != dispatch.Done; passes++ {
			time.Sleep(time.Minute)
			if result = c.Start(kindtest.Rule(deleteDev + "\n  max: 200")).Once(event); passes > 20 {
				t.Fatalf("it does not end:\n%s", result.Reason)
			}
		}
		c.want("")
		if passes < 4 || c.calls["list"] != 40 || c.calls["read"] != 200 || c.calls["delete"] != 200 {
			t.Fatalf("%d passes made the calls %v", passes, c.calls)
		}
	})
}

func TestAnExpiredCursorStartsTheListOver(t *testing.T) {
	onCloud(t, func(c *cloud) {
		c.addMany(5, "env=dev")
		c.before = func(op, _ string) error {
			if op == "list" && c.calls[op] == 2 {
				return resource.ErrStaleCursor
			}
			return nil
		}
		c.done(deleteDev, "5 matched")
		c.want("")
	})
}

func TestOneFaultHoldsUpNoOther(t *testing.T) {
	onCloud(t, func(c *cloud) {
		for _, name := range []string{"fine", "refused", "unreadable"} {
			c.add(name, day, "env=dev")
		}
		c.add("later", day, "env=test")
		c.add("named", day)
		c.before = func(op, name string) error {
			switch {
			case op == "stop" && name == "refused":
				return resource.Permanentf("not allowed")
			case op == "read" && name == "unreadable":
				return errDown
			}
			return nil
		}
		began := time.Now()
		result := c.Ensure(stopDev +
			"\n- thing: {state: stopped}\n  find: {name: later}\n- thing: {name: named, state: stopped}\n  adopt: true")
		kindtest.Is(t, result, dispatch.Failed, "refused: stop: not allowed", "unreadable: "+errDown.Error())
		c.want("(fine) (later) named refused unreadable")
		if took := time.Since(began); took > time.Minute {
			t.Fatalf("it took %v", took)
		}
	})
}

func TestRestoredUndoesOnlyMustersOwnStop(t *testing.T) {
	onCloud(t, func(c *cloud) {
		for _, name := range []string{"lost-reply", "ours", "refused", "restarted"} {
			c.add(name, day, "env=dev")
		}
		c.add("theirs", day, "env=dev").stopped = true
		c.before = func(op, name string) error {
			if op == "stop" && name == "refused" {
				return resource.Permanentf("not allowed")
			}
			return nil
		}
		c.after = func(op, name string) error {
			if op == "stop" && name == "lost-reply" {
				return errDown
			}
			return nil
		}
		kindtest.Is(t, c.Ensure(stopDev), dispatch.Failed)
		c.things["refused"].stopped = true
		c.things["restarted"].starts++
		result := c.done(restoreDev)
		c.want("lost-reply ours (refused) (restarted) (theirs)")
		noted(t, result, "theirs", "muster did not stop it")
		noted(t, result, "restarted", "someone has started and stopped it")
	})
}

func TestTheNewestEventWinsAlsoWhereItChangedNothing(t *testing.T) {
	onCloud(t, func(c *cloud) {
		c.add("vm", day, "env=dev")
		evening := kindtest.Event("")
		evening.Time = time.Now().Add(-12 * time.Hour)
		kindtest.Done(t, c.Ensure(restoreDev), "none")
		kindtest.Is(t, c.Start(kindtest.Rule(stopDev)).Apply(evening), dispatch.Superseded)
		c.want("vm")
	})
}

func TestAsGivesTheMatchesAndALookWritesNothing(t *testing.T) {
	onCloud(t, func(c *cloud) {
		c.add("a1", 3*day, "env=dev")
		c.add("b1", day, "env=dev")
		c.add("b2", day, "env=dev", "muster-keep=yes")
		c.add("report", day)
		const report = "\n  for_each: [a, b]\n  as: old\n" +
			"- thing: {tags: {seen: \"${{ outputs.old.map(r, r.name + '/' + r.age).join(' ') }}\"}}\n  find: {name: report}"
		for _, state := range []string{"null", "absent"} {
			delete(c.things["report"].tags, "seen")
			c.done("- thing: {state: " + state + ", zone: '${{ item }}'}\n  find: {tags: {env: dev}}" + report)
			if got := c.things["report"].tags["seen"]; got != "a1/3d b1/1d" || state == "null" && c.writes() != 1 {
				t.Fatalf("with the state %s, the later item read %q after %d writes", state, got, c.writes())
			}
		}
		c.want("b2 report")
	})
}

// slowStore takes a second to read a record.
type slowStore struct{ ledger.Store }

func (s slowStore) Get(ctx context.Context, bucket ledger.Bucket, key string) (ledger.Entry, error) {
	time.Sleep(time.Second)
	return s.Store.Get(ctx, bucket, key)
}

func TestASlowLedgerCannotAgeTheSecondLook(t *testing.T) {
	onCloud(t, func(c *cloud) {
		c.add("goes", day, "env=dev")
		c.Store = slowStore{memory.New()}
		called := map[string]time.Time{}
		c.before = func(op, _ string) error { called[op] = time.Now(); return nil }
		c.done(deleteDev, "1 matched")
		if c.want(""); !called["delete"].Equal(called["look again"]) {
			t.Errorf("the second look was %s old", called["delete"].Sub(called["look again"]))
		}
	})
}

// smallStore takes no more in one record than DynamoDB, the smallest of the real ledgers.
type smallStore struct{ ledger.Store }

func (smallStore) MaxValue() int { return 290 << 10 }

func TestTheMostMatchesFitInALedgerAndTheRestAreLeft(t *testing.T) {
	onCloud(t, func(c *cloud) {
		dice := rand.New(rand.NewPCG(1, 0))
		c.Store, c.pageSize = smallStore{memory.New()}, 1000
		for range 3010 {
			c.add(fmt.Sprintf("snap-0%016x", dice.Uint64()), time.Duration(dice.Int64N(1e11))*time.Millisecond, "env=dev")
		}
		// The three looks fill the record, so that their accounts have to make room for the hold.
		looks := strings.Repeat("- thing: {}\n  find: {name: snap-*}\n", 3)
		h := c.hold(looks+deleteDev, "would delete 3000")
		h.approve()
		kindtest.Is(t, h.after(time.Minute), dispatch.Done, "3000 matched, 10 more left for the next run")
		c.done(deleteDev, "10 matched")
		c.want("")
	})
}
