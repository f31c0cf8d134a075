// Package gcesim simulates the part of the Compute Engine API that deals with instances, their disks, snapshots and
// images, instance templates, managed groups and the backends of load balancers.
//
// It has the habits that trip clients up: operations take time and can end in an error, names come back as URLs,
// defaults are filled in, a template's disks are reordered, fingerprints go stale and lists come in pages. Every
// request is judged by Google's discovery document, which [New] finds through the go command.
//
// "The recordings" are those of the real service in GoogleCloudPlatform/k8s-config-connector at commit 1e63b16
// (pkg/test/resourcefixture/testdata/basic/compute) and in cloud-custodian/cloud-custodian (tools/c7n_gcp/tests/data).
//
// Every project and zone exists, and so does the network "default". Paths start at "projects/".
// The simulator reads time.Now and runs no goroutine, so it follows the clock of a testing/synctest bubble.
package gcesim

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/events"
	"github.com/muster/muster/infra/lab/wire"
)

// BasePath follows the simulator's host in MUSTER_GCE_ENDPOINT.
const BasePath = "/compute/v1/"

// Sim is the service behind a probe, whose ops are method names such as "instances.insert".
type Sim struct {
	*wire.Probe
	// OperationTime is how long an operation, or one move of a group, takes. Set it before the first request.
	OperationTime time.Duration
	// PageSize is the most items in a page of a list. Set it before the first request.
	PageSize int
	// HealthTime is how long a new backend fails its health checks. Set it before the first request.
	HealthTime time.Duration

	api *discovery

	mu          sync.Mutex
	now         time.Time
	serial      int
	resources   map[string]object
	groups      map[string]*group
	users       map[string]map[string]string // disk, instance, mode
	backends    map[string][]*backend        // by group
	sick        map[string]bool              // instances that fail their health checks
	exhausted   map[string]bool              // zones without capacity
	unreachable []string
	timers      []timer
	requests    map[string]object
	failures    map[string][]OperationError
	audit       []events.Event
	violations  []string
}

// New returns a simulator that holds nothing but Debian's public image family debian-12.
func New() (*Sim, error) {
	api, err := loadDiscovery()
	if err != nil {
		return nil, err
	}
	s := &Sim{
		OperationTime: 2 * time.Second, PageSize: 500, HealthTime: 10 * time.Second, api: api,
		backends: map[string][]*backend{}, sick: map[string]bool{}, exhausted: map[string]bool{},
		resources: map[string]object{}, groups: map[string]*group{}, users: map[string]map[string]string{},
		requests: map[string]object{}, failures: map[string][]OperationError{},
	}
	s.Probe = wire.NewProbe(http.HandlerFunc(s.serve), s.nameCall, refuse)
	s.AddImage("debian-cloud", "debian-12-bookworm-v20260101", "debian-12")
	return s, nil
}

// request is a call that has passed the discovery document.
type request struct {
	method string
	// path is the resource or collection, without a custom verb.
	path  string
	query url.Values
	body  object
}

type handler func(*Sim, request) (object, *refusal)

func (s *Sim) nameCall(r *http.Request) wire.Call {
	call := wire.Call{Op: r.Method + " " + r.URL.Path, Write: r.Method != http.MethodGet}
	if m := s.api.find(r); m != nil {
		call.Op = m.name()
		call.Write = call.Write && !strings.Contains(call.Op, ".list") &&
			!strings.Contains(call.Op, ".get") // some reads are POSTs
	}
	return call
}

func (s *Sim) serve(w http.ResponseWriter, r *http.Request) {
	req, err := s.read(r)
	defer s.enter()()
	if err != nil {
		s.violations = append(s.violations, fmt.Sprintf("%s %s: %v", r.Method, r.URL.Path, err))
		invalid("%v", err).write(w)
		return
	}
	if body, refused := s.handle(req); refused != nil {
		refused.write(w)
	} else {
		reply(w, http.StatusOK, body)
	}
}

func (s *Sim) read(r *http.Request) (request, error) {
	m := s.api.find(r)
	if m == nil {
		return request{}, errors.New("the simulator has no such method")
	}
	req := request{
		method: m.name(), path: strings.TrimPrefix(r.URL.Path, BasePath), query: r.URL.Query(), body: object{},
	}
	if err := json.NewDecoder(r.Body).Decode(&req.body); err != nil && !errors.Is(err, io.EOF) {
		return req, fmt.Errorf("invalid JSON: %w", err)
	}
	if err := s.api.check(m, req.path, req.query, req.body); err != nil {
		return req, err
	}
	if strings.HasSuffix(path.Dir(m.Path), "}") && strings.HasSuffix(m.ID, "."+path.Base(m.Path)) {
		req.path = path.Dir(req.path)
	}
	return req, checkRequestID(req.query)
}

// handle answers a repeated requestId with the first operation, whatever became of it.
func (s *Sim) handle(req request) (object, *refusal) {
	if first, ok := s.requests[req.query.Get("requestId")]; ok {
		return first, nil
	}
	req.path = s.byName(req.path)
	return handlers[req.method](s, req)
}

// byName spells a path that ends in a resource's id with its name. The discovery document's patterns allow either.
func (s *Sim) byName(at string) string {
	collection, id := path.Split(at)
	if _, err := strconv.ParseUint(id, 10, 64); err != nil {
		return at
	}
	for _, named := range s.within(collection + "*") {
		if s.resources[named]["id"] == id {
			return named
		}
	}
	return at
}

// enter locks the simulator and catches up with the clock. It returns the unlock.
func (s *Sim) enter() func() {
	s.mu.Lock()
	s.advance(time.Now())
	return s.mu.Unlock
}

func (s *Sim) next() int {
	s.serial++
	return s.serial
}

func (s *Sim) timestamp() string { return s.now.Format("2006-01-02T15:04:05.000-07:00") }

// store gives a new resource the fields that all have.
func (s *Sim) store(at, kind string, o object) object {
	o["kind"], o["name"], o["selfLink"] = "compute#"+kind, path.Base(at), link(at)
	o["id"], o["creationTimestamp"] = strconv.Itoa(7_000_000_000_000_000_000+s.next()), s.timestamp()
	if kind == "instance" || kind == "disk" || kind == "snapshot" {
		o["labelFingerprint"] = fingerprint(o["labels"])
	}
	switch scope := scopeOf(at); path.Base(path.Dir(scope)) {
	case "zones":
		o["zone"] = link(scope)
	case "regions":
		o["region"] = link(scope)
	}
	s.resources[at] = o
	return o
}

// within returns the sorted paths that match a path.Match pattern.
func (s *Sim) within(pattern string) []string {
	var paths []string
	for at := range s.resources {
		if ok, _ := path.Match(pattern, at); ok { // a bad pattern matches nothing
			paths = append(paths, at)
		}
	}
	slices.Sort(paths)
	return paths
}

func (s *Sim) get(req request) (object, *refusal) {
	if o := s.resources[req.path]; o != nil {
		return o, nil
	}
	return nil, notFound(req.path)
}

// handlers are the methods served, by their names in the discovery document.
var handlers = func() map[string]handler {
	all := map[string]handler{
		"images.getFromFamily":                 (*Sim).imageFromFamily,
		"networks.get":                         (*Sim).getNetwork,
		"subnetworks.get":                      (*Sim).getNetwork,
		"disks.resize":                         (*Sim).resizeDisk,
		"instances.insert":                     (*Sim).insertInstance,
		"instances.aggregatedList":             (*Sim).aggregatedList,
		"instanceTemplates.insert":             (*Sim).insertTemplate,
		"instanceTemplates.delete":             (*Sim).deleteTemplate,
		"instanceGroupManagers.aggregatedList": (*Sim).aggregatedList,

		"disks.insert":                     (*Sim).insertDisk,
		"disks.createSnapshot":             (*Sim).createSnapshot,
		"regionDisks.createSnapshot":       (*Sim).createSnapshot,
		"disks.aggregatedList":             (*Sim).aggregatedList,
		"instanceTemplates.aggregatedList": (*Sim).aggregatedList,

		"networkEndpointGroups.attachNetworkEndpoints": (*Sim).attachEndpoints,
		"networkEndpointGroups.detachNetworkEndpoints": (*Sim).detachEndpoints,
		"networkEndpointGroups.listNetworkEndpoints":   (*Sim).listEndpoints,
		"instanceGroups.addInstances":                  (*Sim).addInstances,
		"instanceGroups.removeInstances":               (*Sim).removeInstances,
		"instanceGroups.listInstances":                 (*Sim).listInstances,
		"backendServices.aggregatedList":               (*Sim).aggregatedList,
		"backendServices.getHealth":                    (*Sim).getHealth,
		"regionBackendServices.getHealth":              (*Sim).getHealth,
	}
	for collection := range catalog {
		all[collection+".get"] = getOffer
	}
	for _, collection := range []string{"disks", "regionDisks", "snapshots"} {
		all[collection+".delete"], all[collection+".setLabels"] = (*Sim).deleteStored, (*Sim).relabel
	}
	for _, collection := range []string{
		"instances", "instanceTemplates", "images", "disks", "regionDisks", "snapshots",
	} {
		all[collection+".get"], all[collection+".list"] = (*Sim).get, (*Sim).list
	}
	for _, collection := range []string{
		"addresses", "networkEndpointGroups", "instanceGroups", "zoneOperations", "regionOperations",
		"globalOperations",
	} {
		all[collection+".get"] = (*Sim).get
	}
	maps.Copy(all, instanceHandlers())
	maps.Copy(all, groupHandlers())
	return all
}()
