package gcesim

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"path"
	"slices"
	"strings"

	"github.com/muster/muster/events"
)

// AddImage publishes an image, as the newest of its family if it has one.
func (s *Sim) AddImage(project, name, family string) {
	defer s.enter()()
	image := object{"status": "READY", "diskSizeGb": "10", "architecture": "X86_64"}
	if family != "" {
		image["family"] = family
	}
	s.store("projects/"+project+"/global/images/"+name, "image", image)
}

// Add puts a resource that no simulated method creates at a path: a network, an address or a backend service, say.
// A subnetwork has the field "network". A disk or a snapshot is READY unless its fields say otherwise.
func (s *Sim) Add(at string, fields map[string]any) {
	defer s.enter()()
	o := object{}
	mergePatch(o, fields)
	kind := strings.Replace(strings.TrimSuffix(path.Base(path.Dir(at)), "s"), "addresse", "address", 1)
	if kind == "disk" || kind == "snapshot" {
		fill(o, object{"status": "READY"})
	}
	s.store(at, kind, o)
}

// Do makes a call as somebody else would, unseen by the probe, and ends its operation at once.
func (s *Sim) Do(httpMethod, at, body string) error {
	req, err := s.read(httptest.NewRequest(httpMethod, BasePath+at, strings.NewReader(body)))
	if err != nil {
		return fmt.Errorf("%s %s: %w", httpMethod, at, err)
	}
	defer s.enter()()
	usual := s.OperationTime
	defer func() { s.OperationTime = usual }()
	s.OperationTime = 0
	if _, refused := s.handle(req); refused != nil {
		return fmt.Errorf("%s %s: %s", httpMethod, at, refused.message)
	}
	s.advance(s.now)
	return nil
}

// Get decodes the resource at a path, and reports whether it exists.
func (s *Sim) Get(at string, into any) bool {
	defer s.enter()()
	o := s.resources[s.byName(at)]
	if o == nil {
		return false
	}
	if err := json.Unmarshal(encode(o), into); err != nil {
		panic(fmt.Sprintf("decode %s: %v", at, err))
	}
	return true
}

// Names returns the sorted names in a collection, such as "projects/acme/zones/*/instances".
func (s *Sim) Names(collection string) []string {
	defer s.enter()()
	names := s.within(collection + "/*")
	for i, at := range names {
		names[i] = path.Base(at)
	}
	return names
}

// FailOperations makes the next operations of a method, such as "instances.insert", end with an error.
func (s *Sim) FailOperations(method string, failure OperationError, times int) {
	defer s.enter()()
	s.failures[method] = append(s.failures[method], slices.Repeat([]OperationError{failure}, times)...)
}

// Exhaust leaves a zone, given by its path, without capacity for new instances.
func (s *Sim) Exhaust(zone string) {
	defer s.enter()()
	s.exhausted[zone] = true
}

// SetUnreachable makes the aggregated lists say that they lack these scopes, such as "zones/europe-west3-b".
func (s *Sim) SetUnreachable(scopes ...string) {
	defer s.enter()()
	s.unreachable = scopes
}

// Autoscale attaches an autoscaler to a group, which has chosen that size.
func (s *Sim) Autoscale(at string, size int) {
	defer s.enter()()
	g := s.groups[at]
	child(g.manager, "status")["autoscaler"] = link(scopeOf(at) + "/autoscalers/" + path.Base(at))
	g.manager["targetSize"] = size
	s.wake(g)
}

// Starve keeps a group from creating instances, for the given cause. nil lets it go on.
func (s *Sim) Starve(at string, cause *OperationError) {
	defer s.enter()()
	s.groups[at].starved = cause
	s.wake(s.groups[at])
}

// AuditEvents returns the audit-log entries about instances since the last call, as Eventarc delivers them.
func (s *Sim) AuditEvents() []events.Event {
	defer s.enter()()
	entries := s.audit
	s.audit = nil
	return entries
}

// Violations lists the requests that the discovery document does not allow, or that call a method not simulated.
func (s *Sim) Violations() []string {
	defer s.enter()()
	return slices.Clone(s.violations)
}
