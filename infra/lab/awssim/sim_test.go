package awssim_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/infra/lab/wire"
)

func post(h http.Handler, form string) string {
	r, w := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(form)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	h.ServeHTTP(w, r)
	return w.Body.String()
}

func hookCall(action, hook, id string) string {
	return "Version=2011-01-01&AutoScalingGroupName=web&LifecycleActionResult=CONTINUE&Action=" + action +
		"&LifecycleHookName=" + hook + "&InstanceId=" + id
}

func TestHeartbeatsExtendAHookOnlyAHundredTimesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := awssim.New()
		sim.AddGroup(awssim.Group{
			Name: "web", Hooks: []awssim.Hook{{Name: "up", Transition: awssim.Launching, Heartbeat: time.Minute}},
		})
		id, _ := sim.Launch(awssim.Instance{Group: "web"})
		for range 200 {
			time.Sleep(45 * time.Second)
			post(sim, hookCall("RecordLifecycleActionHeartbeat", "up", id))
		}
		fate := sim.Actions(id)[0]
		if !fate.Expired || fate.Result != awssim.Abandon || fate.Ended.Sub(fate.Opened) != 100*time.Minute {
			t.Errorf("the action ended as %+v", fate)
		}
		if state, _ := sim.State(id); state != "terminated" {
			t.Errorf("the abandoned instance is %s", state)
		}
	})
}

func TestStopProtectionBarsAStopAndATermination(t *testing.T) {
	for action, end := range map[string]string{"StopInstances": "stopped", "TerminateInstances": "terminated"} {
		synctest.Test(t, func(t *testing.T) {
			sim := awssim.New()
			id, _ := sim.Launch(awssim.Instance{})
			for _, protected := range []bool{true, false} {
				sim.SetProtected(id, protected)
				reply := post(sim, "Version=2016-11-15&Action="+action+"&InstanceId.1="+id)
				time.Sleep(time.Minute)
				state, _ := sim.State(id)
				if strings.Contains(reply, "OperationNotPermitted") != protected || (state == end) == protected {
					t.Errorf("%s with protection %t left it %s: %s", action, protected, state, reply)
				}
			}
		})
	}
}

func TestInstanceWaitsForAllItsHooks(t *testing.T) {
	sim := awssim.New()
	sim.AddGroup(awssim.Group{
		Name: "web", Hooks: append(awssim.MusterHooks(), awssim.Hook{Name: "other", Transition: awssim.Launching}),
	})
	sim.AddTargetGroup(awssim.TargetGroup{Name: "api", CheckTime: time.Hour})
	id, _ := sim.Launch(awssim.Instance{Group: "web"})
	sim.SetTarget("api", id, 80, true)
	var states []string
	sim.OnCompletion(func(a awssim.Action) {
		_, lifecycle := sim.State(a.Instance)
		states = append(states, lifecycle)
	})
	for _, hook := range []string{"muster-launch", "muster-launch", "other"} {
		post(sim, hookCall("CompleteLifecycleAction", hook, id))
	}
	if got := strings.Join(states, " "); got != "Pending:Wait InService" {
		t.Errorf("the completions led to %q", got)
	}
	if fate := sim.Actions(id)[0]; fate.Completions != 2 ||
		!maps.Equal(fate.TargetGroups, map[string]awssim.Health{"api": awssim.Initial}) {
		t.Errorf("the action ended as %+v", fate)
	}
}

func TestProbeSpeaksEachServicesDialect(t *testing.T) {
	probe := awssim.NewProbe(awssim.New())
	probe.Fail(wire.All, wire.Throttled, wire.Always)
	for form, want := range map[string]string{
		"Version=2016-11-15&Action=DescribeInstances": "<Response><Errors><Error><Code>RequestLimitExceeded<",
		"Version=2015-12-01&Action=RegisterTargets":   "<ErrorResponse><Error><Type>Sender</Type><Code>Throttling<",
	} {
		if got := post(probe, form); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s", form, got)
		}
	}
	want := map[string]int{"ec2:DescribeInstances": 1, "elasticloadbalancing:RegisterTargets": 1}
	if !maps.Equal(probe.Counts(), want) || probe.Writes() != 1 {
		t.Errorf("counted %v with %d writes", probe.Counts(), probe.Writes())
	}
}
