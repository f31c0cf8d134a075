package gcesim_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/infra/lab/gcesim"
)

const (
	instances = "projects/acme/zones/europe-west3-a/instances"
	disks     = "projects/acme/zones/europe-west3-a/disks"
	machine   = `"machineType": "zones/europe-west3-a/machineTypes/e2-small", "networkInterfaces": [{}],
		"disks": [{"boot": true, "initializeParams": {"sourceImage": "projects/debian-cloud/global/images/family/debian-12"}}]`
	withID = "?requestId=0b7f9c1e-5d52-4f0a-9a55-3c1d2e4f6a70"
)

type answer struct {
	ID, Name, Status, NextPageToken string
	Items                           []struct{ Name string }
	Error                           struct {
		Message string
		Errors  []struct{ Code, Reason string }
	}
}

func newSim(t *testing.T) *gcesim.Sim {
	t.Helper()
	sim, err := gcesim.New()
	if err != nil {
		t.Fatal(err)
	}
	return sim
}

func call(t *testing.T, sim *gcesim.Sim, method, path, body string) (got answer) {
	t.Helper()
	reply := httptest.NewRecorder()
	sim.ServeHTTP(reply, httptest.NewRequest(method, gcesim.BasePath+path, strings.NewReader(body)))
	if err := json.Unmarshal(reply.Body.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	return got
}

func TestDiscoveryDocumentJudgesRequests(t *testing.T) {
	for want, request := range map[string][2]string{
		"unknown field 'resource.machine'":           {"", `{"machine": "e2-small"}`},
		"'resource.scheduling.onHostMaintenance'":    {"", `{"scheduling": {"onHostMaintenance": "STOP"}}`},
		"'resource.disks[0].diskSizeGb'":             {"", `{"disks": [{"diskSizeGb": 10}]}`},
		"'resource.name'":                            {"", `{"name": "Web"}`},
		"'resource.labels.a'":                        {"", `{"labels": {"a": 1}}`},
		"unknown parameter 'requestID'":              {"?requestID=1", `{}`},
		"requestId must be a UUID":                   {"?requestId=1", `{}`},
		"required parameter 'deviceName' is missing": {"/web/detachDisk", ``},
		"no such method":                             {"/web/explode", ``},
	} {
		sim := newSim(t)
		got := call(t, sim, http.MethodPost, instances+request[0], request[1])
		if !strings.Contains(got.Error.Message, want) || len(sim.Violations()) != 1 {
			t.Errorf("got %q and violations %q, want one with %q", got.Error.Message, sim.Violations(), want)
		}
	}
}

func TestFailedOperationIsRememberedByItsRequestID(t *testing.T) {
	sim := newSim(t)
	synctest.Test(t, func(t *testing.T) {
		sim.FailOperations("instances.insert", gcesim.StockOut, 1)
		first := call(t, sim, http.MethodPost, instances+withID, `{"name": "web", `+machine+`}`)
		if got := call(t, sim, http.MethodGet, instances+"/web", ""); first.Status != "RUNNING" ||
			got.Status != "PROVISIONING" {
			t.Fatalf("operation %+v, instance %+v", first, got)
		}
		time.Sleep(sim.OperationTime)
		again := call(t, sim, http.MethodPost, instances+withID, `{"name": "web", `+machine+`}`)
		if again.Name != first.Name || again.Status != "DONE" || again.Error.Errors[0].Code != gcesim.StockOut.Code {
			t.Errorf("the repeat got %+v", again)
		}
		if left := sim.Names("projects/acme/zones/*/disks"); len(left)+len(sim.Names(instances)) != 0 {
			t.Errorf("the failed insert left the disks %v or an instance", left)
		}
	})
}

func TestAnIDNamesOneDiskAndNoLaterOneOfItsName(t *testing.T) {
	sim := newSim(t)
	sim.Add(disks+"/data", nil)
	first := call(t, sim, http.MethodGet, disks+"/data", "").ID
	if got := call(t, sim, http.MethodGet, disks+"/"+first, ""); got.Name != "data" {
		t.Fatalf("by its id: %+v", got)
	}
	sim.Add(disks+"/data", nil)
	if got := call(t, sim, http.MethodDelete, disks+"/"+first, ""); !strings.Contains(got.Error.Message, "not found") {
		t.Errorf("by the id of the one before: %+v", got)
	}
}

func TestADiskThatIsBeingDeletedCannotBeAttached(t *testing.T) {
	sim := newSim(t)
	sim.Add(disks+"/data", map[string]any{"status": "DELETING"})
	if err := sim.Do(http.MethodPost, instances, `{"name": "web", `+machine+`}`); err != nil {
		t.Fatal(err)
	}
	err := sim.Do(http.MethodPost, instances+"/web/attachDisk", `{"source": "`+disks+`/data"}`)
	if err == nil || !strings.Contains(err.Error(), "not ready") {
		t.Errorf("got %v", err)
	}
}

func TestListsAreFilteredAndPaged(t *testing.T) {
	sim := newSim(t)
	sim.PageSize = 2
	for name, role := range map[string]string{"a": "web", "b": "db", "c": "web", "d": "web"} {
		err := sim.Do(http.MethodPost, instances,
			`{"name": "`+name+`", "labels": {"role": "`+role+`"}, `+machine+`}`)
		if err != nil {
			t.Fatal(err)
		}
	}
	const filtered = instances + `?filter=(labels.role+%3D+"web")`
	first := call(t, sim, http.MethodGet, filtered, "")
	second := call(t, sim, http.MethodGet, filtered+"&pageToken="+first.NextPageToken, "")
	if len(first.Items) != 2 || first.Items[1].Name != "c" || len(second.Items) != 1 || second.NextPageToken != "" {
		t.Errorf("pages %+v and %+v", first, second)
	}
	got := call(t, sim, http.MethodPost, instances+"/a/setLabels",
		`{"labelFingerprint": "AAAA"}`)
	if got.Error.Errors[0].Reason != "conditionNotMet" {
		t.Errorf("a stale fingerprint got %+v", got)
	}
}
