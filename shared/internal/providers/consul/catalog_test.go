package consul

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/infra/lab"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/engine"
	"github.com/muster/muster/shared/internal/resource"
)

func TestAMemberHasAnExternalNodeThatGoesWithIt(t *testing.T) {
	onBoth(t, false, func(t *testing.T, w *world) {
		w.expect(w.apply(member, `"name": "web"`), engine.Settled, engine.Created)
		if w.probe.Total() > 5 {
			t.Errorf("a join took %v", w.probe.Counts())
		}
		if node := w.node(memberNode).Node; node.Address != member.PrivateIP || node.Meta["external-node"] != "true" {
			t.Errorf("node = %+v", node)
		}
		w.expect(w.apply(member, `"name": "web", "state": "absent"`), engine.Settled, engine.Deleted)
		if node := w.node(memberNode); node != nil {
			t.Errorf("the node is left: %+v", node.Node)
		}
	})
}

func TestAnAgentsNodeIsRefused(t *testing.T) {
	onBoth(t, false, func(t *testing.T, w *world) {
		w.expectFailure(w.apply(member, `"name": "web", "node": "`+lab.ConsulNode+`"`), "belongs to a Consul agent")
		if w.probe.Writes() > 0 {
			t.Errorf("it wrote: %v", w.probe.Counts())
		}
	})
}

func TestAStrangersNodeIsLeftAsItIs(t *testing.T) {
	onBoth(t, false, func(t *testing.T, w *world) {
		w.putInCatalog(api.CatalogRegistration{Node: "theirs", Address: "10.5.5.5", NodeMeta: map[string]string{"rack": "7"}})
		w.expect(w.apply(member, `"name": "web", "node": "theirs"`), engine.Settled, engine.Created)
		w.expect(w.apply(member, `"name": "web", "node": "Theirs", "state": "absent"`), engine.Settled, engine.Deleted)
		if got := w.node("theirs"); got == nil || got.Node.Address != "10.5.5.5" || len(got.Node.Meta) != 1 ||
			len(got.Services) > 0 {
			t.Errorf("node = %+v", got)
		}
	})
}

func onShared(name, state string) string {
	return fmt.Sprintf(`"name": %q, "node": "shared", "state": %q`, name, state)
}

// beforeNextWrite has something else happen between a read and the write that rests on it.
func (w *world) beforeNextWrite(meanwhile func()) {
	w.probe.Intercept(wire.Writes, 1, func(rw http.ResponseWriter, r *http.Request, _ wire.Call, next http.Handler) {
		meanwhile()
		next.ServeHTTP(rw, r)
	})
}

func TestASharedNodeGoesWithItsLastService(t *testing.T) {
	onBoth(t, false, func(t *testing.T, w *world) {
		w.expect(w.apply(member, onShared("a", "present")), engine.Settled, engine.Created)

		w.beforeNextWrite(func() { w.apply(member, onShared("b", "present")) })
		w.expect(w.apply(member, onShared("a", "absent")), engine.Settled, engine.Deleted)
		if got := w.node("shared"); got == nil || len(got.Services) != 1 || got.Services["b-i-1"] == nil {
			t.Fatalf("node = %+v, want only the service that joined as the other left", got)
		}

		w.expect(w.apply(member, onShared("a", "present")), engine.Settled, engine.Created)
		w.beforeNextWrite(func() { w.apply(member, onShared("b", "absent")) })
		w.expect(w.apply(member, onShared("a", "absent")), engine.Settled, engine.Deleted)
		if got := w.node("shared"); got != nil {
			t.Errorf("two services left at once, and their node stayed: %+v", got)
		}
	})
}

func TestASharedNodeStaysForARegistrationThatIsSentAgain(t *testing.T) {
	onBoth(t, false, func(t *testing.T, w *world) {
		w.expect(w.apply(member, onShared("a", "present")), engine.Settled, engine.Created)
		w.probe.LoseReply(wire.Writes, 1)
		w.expect(w.apply(member, onShared("b", "present")), engine.Waiting, "")
		_, err := w.admin.Catalog().Deregister(&api.CatalogDeregistration{Node: "shared", ServiceID: "b-i-1"}, nil)
		lab.Require(t, err)

		w.beforeNextWrite(func() { w.apply(member, onShared("b", "present")) })
		w.expect(w.apply(member, onShared("a", "absent")), engine.Settled, engine.Deleted)
		if got := w.node("shared"); got == nil || got.Services["b-i-1"] == nil {
			t.Errorf("node = %+v, want the service that came back as the other left", got)
		}
	})
}

func TestASharedNodeStaysIfItMayHoldHiddenServices(t *testing.T) {
	onBoth(t, true, func(t *testing.T, w *world) {
		w.expect(w.apply(member, onShared("hidden", "present")), engine.Settled, engine.Created)
		t.Setenv("CONSUL_HTTP_TOKEN",
			w.newToken(`service "a" { policy = "write" }`+"\n"+`node "shared" { policy = "write" }`))
		w.expect(w.apply(member, onShared("a", "present")), engine.Settled, engine.Created)
		w.expect(w.apply(member, onShared("a", "absent")), engine.Settled, engine.Deleted)
		if got := w.node("shared"); got == nil || got.Services["hidden-i-1"] == nil {
			t.Errorf("node = %+v, want the hidden service kept", got)
		}
	})
}

func TestASurveyReadsOneListForAllMembers(t *testing.T) {
	lab.Slow(t)
	for name, members := range map[string]int{"simulator": 10_000, "real": 100} {
		t.Run(name, func(t *testing.T) {
			on(t, servers[name](t, true), func(t *testing.T, w *world) { surveyOf(t, w, members) })
		})
	}
}

// surveyOf surveys a fleet of which a quarter is missing and a quarter has the wrong port.
func surveyOf(t *testing.T, w *world, members int) {
	fleet, survey := make([]resource.Desired, members), new(resource.Survey)
	for i := range fleet {
		instance := &resource.Instance{ID: fmt.Sprint("i-", i), PrivateIP: "10.0.0.1"}
		fleet[i] = w.surveyed(survey, instance, `"name": "web", "service_port": 80`)
		if i%4 > 0 {
			w.putInCatalog(api.CatalogRegistration{Node: "muster-web-" + instance.ID, Address: instance.PrivateIP,
				Service: &api.AgentService{
					ID: "web-" + instance.ID, Service: "web", Address: instance.PrivateIP, Port: 80 + i%4/3,
					Meta: map[string]string{resource.OwnerKey: owner}, Weights: api.AgentWeights{Passing: 1},
				}})
		}
	}
	for i, desired := range fleet {
		got, err := w.engine.Survey(t.Context(), engine.Request{Desired: desired, Adopt: true})
		if err != nil || got.Drifted != (i%4 == 0 || i%4 == 3) || (got.Status == resource.Absent) != (i%4 == 0) {
			t.Fatalf("member %d: %+v, %v", i, got, err)
		}
	}
	if w.probe.Total() > 3 {
		t.Errorf("the survey took %v", w.probe.Counts())
	}
}
