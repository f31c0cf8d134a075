package consul

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/infra/lab"
	"github.com/muster/muster/infra/lab/consulsim"
	"github.com/muster/muster/shared/internal/engine"
	"github.com/muster/muster/shared/internal/resource"
)

func usage(inFleet bool, dynamic ...string) resource.Usage {
	return resource.Usage{InFleet: inFleet, Dynamic: func(field string) bool { return resource.Match(dynamic, field) }}
}

func policy(rules []resource.ConsulRule) string {
	return strings.ReplaceAll(describeRules(rules), " and ", "\n")
}

func TestAbsentFailsWithATokenThatCannotSee(t *testing.T) {
	everywhere(t, true, func(t *testing.T, w *world, at place) {
		tokens := map[string]string{
			"wrong": "ACL not found",
			w.newToken(`key "a" { policy = "read" }`):         "ermission denied",
			w.newToken(`node_prefix "" { policy = "write" }`): "ermission denied",
		}
		if at.fields == inCatalog.fields {
			tokens[w.newToken(`service "web" { policy = "write" }`)] = `lacks node "muster-web-i-1"`
		}
		absent := at.with(`"state": "absent", "token": "env:LIMITED"`)
		tryEach := func() {
			for token, cause := range tokens {
				t.Setenv("LIMITED", token)
				w.expectFailure(w.apply(member, absent), cause)
				surveyed := engine.Request{Desired: w.surveyed(new(resource.Survey), member, absent)}
				if got, err := w.engine.Survey(t.Context(), surveyed); err == nil {
					t.Errorf("a survey found it %s", got.Status)
				}
			}
		}
		tryEach()
		w.expect(w.apply(member, at.fields), engine.Settled, engine.Created)
		tryEach()
		t.Setenv("LIMITED", "")
		w.expectFailure(w.apply(member, absent), "env:LIMITED is empty")
	})
}

func TestATokenThatCannotSeeAServiceCannotWriteOverIt(t *testing.T) {
	everywhere(t, true, func(t *testing.T, w *world, at place) {
		causes := map[string]string{`key "a" { policy = "read" }`: "ermission denied"}
		if at.fields == inCatalog.fields {
			causes[`node_prefix "" { policy = "write" }`] = `lacks service "web"`
			causes[`service "web" { policy = "write" }`] = `lacks node "muster-web-i-1"`
		}
		tryEach := func() {
			for rules, cause := range causes {
				t.Setenv("LIMITED", w.newToken(rules))
				w.expectFailure(w.apply(member, at.with(`"tags": ["new"], "token": "env:LIMITED"`)), cause)
			}
		}
		tryEach()
		created := w.expect(w.apply(member, at.fields), engine.Settled, engine.Created)
		tryEach()
		w.expectNoWrite(member, at.fields)

		// As after the loss of the ledger.
		row, err := w.engine.Records.Get(t.Context(), engine.Key(resource.Ref{Kind: created.Kind, ID: created.ID}))
		lab.Require(t, err)
		if !row.Stored() {
			t.Fatal("the service has no record")
		}
		lab.Require(t, w.engine.Records.Delete(t.Context(), row))
		tryEach()
		w.expectNoWrite(member, at.fields)
	})
}

func TestANewServiceAsksNothingAboutItsToken(t *testing.T) {
	everywhere(t, true, func(t *testing.T, w *world, at place) {
		w.probe.Reset()
		w.expect(w.apply(member, at.fields), engine.Settled, engine.Created)
		if calls := fmt.Sprint(w.probe.Counts()); strings.Contains(calls, "ACL") || !strings.Contains(calls, "Register") {
			t.Errorf("the calls were %s", calls)
		}
	})
}

func TestTheDeclaredRightsAreEnoughAndAllNeeded(t *testing.T) {
	const checks = `"drain": "1s", "checks": [{"tcp": "127.0.0.1:0", "interval": "9000h", "status": "passing"}], `
	for name, fields := range map[string]string{"agent": onAgent.fields, "catalog": inCatalog.fields,
		"shared node": inCatalog.with(`"node": "shared"`)} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, true, func(t *testing.T, w *world) {
				spec := parse(t, fields)
				rules := w.kind.Permissions(spec, usage(true)).Consul
				for i, rule := range rules {
					others := append([]resource.ConsulRule{mayRead("key", "a")}, rules...)
					t.Setenv("CONSUL_HTTP_TOKEN", w.newToken(policy(append(others[:i+1], others[i+2:]...))))
					found := w.kind.Diagnose(t.Context(), spec, usage(true))
					if want := "it lacks " + describeRules(rules[i:i+1]); found[1].Problem != want {
						t.Errorf("the doctor found %+v, want %s", found, want)
					}
					if rule.Policy == "write" {
						w.expectFailure(w.apply(member, fields), "ermission denied")
					}
				}

				t.Setenv("CONSUL_HTTP_TOKEN", w.newToken(policy(rules)))
				if found := w.kind.Diagnose(t.Context(), spec, usage(true)); len(found) != 2 ||
					found[0].Problem+found[1].Problem != "" {
					t.Errorf("the doctor found %+v", found)
				}
				absent := fields + `, "drain": "1s", "state": "absent"`
				w.expect(w.apply(member, checks+fields), engine.Settled, engine.Created)
				w.expect(w.apply(member, absent), engine.Waiting, engine.Deleted)
				w.expect(w.apply(member, fields), engine.Settled, engine.Created)
				w.expect(w.apply(member, absent), engine.Waiting, engine.Deleted)
				time.Sleep(time.Second)
				w.expect(w.apply(member, absent), engine.Settled, engine.Deleted)
				if w.node("shared") != nil || w.node(memberNode) != nil {
					t.Error("its node is left")
				}
			})
		})
	}
}

func TestRightsAreScopedAsFarAsNamesAreKnown(t *testing.T) {
	for _, tt := range []struct {
		fields string
		use    resource.Usage
		want   string
	}{
		{`"name": "web"`, usage(false), `service "web"`},
		{``, usage(false, "name"), `service_prefix ""`},
		{`"name": "web"`, usage(true, "agent"), `service "web"`},
		{`"name": "Web"`, usage(true), `service "Web" and node_prefix "muster-web-"`},
		{`"name": "web"`, usage(true, "id"), `service "web" and node_prefix "muster-"`},
		{`"name": "web", "mode": "catalog"`, usage(false), `service "web" and node "muster-web"`},
		{`"name": "web"`, usage(true, "node"), `service "web" and node_prefix "" and service_prefix "" { policy = "read" }`},
	} {
		got := strings.ReplaceAll(describeRules(permissions(parse(t, tt.fields), tt.use).Consul), ` { policy = "write" }`, "")
		if got != tt.want {
			t.Errorf("%s: rules = %s, want %s", tt.fields, got, tt.want)
		}
	}
}

func TestTheDoctorNamesWhatIsWrong(t *testing.T) {
	onBoth(t, true, func(t *testing.T, w *world) {
		t.Setenv("WRONG", "wrong")
		for fields, want := range map[string]string{
			`"token": "env:WRONG"`:      "ACL not found",
			`"agent": "elsewhere.test"`: "connection refused",
			`"datacenter": "dc9"`:       "No path to datacenter",
		} {
			if found := w.kind.Diagnose(t.Context(), parse(t, `"name": "web", `+fields),
				usage(true)); !strings.Contains(fmt.Sprint(found), want) {
				t.Errorf("%s: the doctor found %+v, want %q", fields, found, want)
			}
		}
		if w.probe.Writes() > 0 {
			t.Errorf("the doctor wrote: %v", w.probe.Counts())
		}
	})
}

func direct(transport http.RoundTripper) http.RoundTripper { return transport }

func TestTLS(t *testing.T) {
	agent := lab.Consul(t, lab.ConsulOptions{ACL: true, TLS: true})
	where := fmt.Sprintf(`"agent": %q, "scheme": "https", "token": "env:TOKEN"`, agent.Addr)
	trust := fmt.Sprintf(`, "ca_path": %q`, agent.TLS.CertFile)
	identity := fmt.Sprintf(`, "client_cert": %q, "client_key": %q`, agent.TLS.CertFile, agent.TLS.KeyFile)
	for name, tt := range map[string]struct {
		env             []string
		fields, failure string
	}{
		"from the environment":   {env: agent.Env(), fields: `"mode": "catalog"`},
		"another agent inherits": {env: agent.Env(), fields: fmt.Sprintf(`"agent": %q`, agent.Addr)},
		"from the fields":        {fields: where + trust + identity},
		"without verifying":      {fields: where + identity + `, "validate_certs": false`},
		"an unknown authority":   {fields: where + identity, failure: "failed to verify certificate"},
		"another name": {
			fields: where + trust + identity + `, "tls_server_name": "other.test"`, failure: "other.test",
		},
		"a file that is not there": {fields: where + `, "ca_path": "/no/such.pem"`, failure: "/no/such.pem"},
	} {
		t.Run(name, func(t *testing.T) {
			lab.Setenv(t, append(tt.env, "TOKEN="+agent.Token)...)
			w, item := newWorld(t, direct), `"name": "web", "address": "10.0.0.1", `+tt.fields
			if tt.failure != "" {
				w.expectFailure(w.apply(nil, item), tt.failure)
				return
			}
			w.expect(w.apply(nil, item), engine.Settled, engine.Created)
			ref := w.desired(nil, item).Ref
			if strings.Contains(string(ref.Locator), agent.Token) {
				t.Errorf("the token is in the ledger: %s", ref.Locator)
			}
			w.expect(w.remove(t.Context(), ref, false), engine.Settled, engine.Deleted)
		})
	}
}

func TestAnAgentOnASocket(t *testing.T) {
	socket, sim := filepath.Join(t.TempDir(), "s"), consulsim.New()
	listener, err := net.Listen("unix", socket)
	lab.Require(t, err)
	server := &http.Server{Handler: sim}
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()

	lab.Setenv(t, "CONSUL_HTTP_ADDR=unix://"+socket)
	w := newWorld(t, direct)
	w.expect(w.apply(nil, `"name": "web"`), engine.Settled, engine.Created)
	if got := sim.Instances("web"); len(got) != 1 {
		t.Errorf("instances = %v", got)
	}
}
