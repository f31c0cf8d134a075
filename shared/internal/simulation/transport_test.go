package simulation

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/infra/lab/wire"
)

// service is a simulator behind its probe.
type service struct {
	*wire.Probe
	// setLag is nil for a service whose reads are consistent.
	setLag func(time.Duration)
}

func (r *run) addService(name string, s service) {
	r.services[name] = s
	r.network.Handle(name+".test", s)
}

// request is an HTTP call, as the invariants see it.
type request struct {
	// op is an AWS action, or else the method and path.
	op string
	// text is the query and the body.
	text string
	// subjects are the instances, addresses and named resources that it mentions.
	subjects []string
}

// subjectPattern matches the names that the scenarios give.
var subjectPattern = regexp.MustCompile(`\b(i-[a-z]+[0-9]|10\.0\.0\.[0-9]+|app-[a-z]+[0-9]*)\b`)

// subjectsIn remembers its answers, since most requests are polls that come again and again.
func (r *run) subjectsIn(text string) []string {
	r.noting.Lock()
	defer r.noting.Unlock()
	subjects, known := r.subjects[text]
	if !known {
		subjects = slices.Compact(slices.Sorted(slices.Values(subjectPattern.FindAllString(text, -1))))
		r.subjects[text] = subjects
	}
	return subjects
}

func (r *run) describe(req *http.Request, body []byte) request {
	q := request{op: req.Method + " " + req.URL.Path, text: req.URL.RawQuery + " " + string(body)}
	if action, ok := strings.CutPrefix(string(body), "Action="); ok {
		q.op, _, _ = strings.Cut(action, "&")
	}
	if _, action, ok := strings.Cut(req.Header.Get("X-Amz-Target"), "."); ok {
		q.op = action
	}
	q.subjects = r.subjectsIn(q.op + " " + q.text)
	if name := r.nameOfID(path.Base(q.op)); name != "" {
		q.subjects = []string{name}
	}
	return q
}

// postedReads end the paths of the reads that Consul and Compute Engine take as a POST.
var postedReads = []string{"authorize", "listNetworkEndpoints", "listInstances", "getHealth"}

func (q request) writes() bool {
	return !strings.HasPrefix(q.op, "GET ") && !strings.HasPrefix(q.op, "Describe") && !strings.HasPrefix(q.op, "Get") &&
		!strings.HasPrefix(q.op, "List") && !slices.Contains(postedReads, path.Base(q.op)) &&
		!strings.Contains(q.text, "dryRun=All")
}

func (q request) forHook() bool { return strings.Contains(q.op, "LifecycleAction") }

func (q request) forHealth() bool {
	return strings.HasPrefix(q.op, "Describe") && strings.HasSuffix(q.op, "Health")
}

// reading is a balancer's answer to a question.
type reading struct {
	at   time.Duration
	body []byte
}

// readHealth lets a balancer lag by repeating its last answer to the same question. Unlike EC2, it never goes back.
func (r *run) readHealth(reply *http.Response, q request, f fault) {
	last, known := r.readings[q.text]
	if !known || f != lagging || r.clock() > last.at+maxLag {
		last.at = r.clock()
		last.body, _ = io.ReadAll(reply.Body) // it is in memory
		r.readings[q.text] = last
	}
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(last.body)), int64(len(last.body))
}

// faultyTransport is the network as one process reaches it.
type faultyTransport struct{ *process }

func (t faultyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		defer req.Body.Close()
		var err error
		if body, err = io.ReadAll(req.Body); err != nil {
			return nil, fmt.Errorf("read the request: %w", err)
		}
	}
	name, q := strings.TrimSuffix(req.URL.Hostname(), ".test"), t.describe(req, body)
	var reply *http.Response
	var failure error
	c := call{
		service: name, label: strings.Join(append([]string{q.op}, q.subjects...), " "), write: q.writes(),
		lags: q.op == "DescribeInstances" || q.op == "DescribeAutoScalingInstances" || q.forHealth(),
		serve: func(f fault, d dice) string {
			arrived := req.WithContext(context.Background())
			arrived.Body = io.NopCloser(bytes.NewReader(body))
			if reply, failure = t.answer(name, arrived, q, f, d); failure != nil { //nolint:bodyclose // the client closes it
				return failure.Error()
			}
			return reply.Status
		},
	}
	if c.write {
		c.depart = func() func() { return t.depart(q) }
	}
	if err := t.send(req.Context(), c); err != nil {
		return nil, err
	}
	return reply, failure
}

// answer has a service answer at once.
func (r *run) answer(name string, req *http.Request, q request, f fault, d dice) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch s := r.services[name]; f {
	case throttled:
		defer s.Fail(wire.All, wire.Throttled, 1)()
	case outage:
		defer s.Fail(wire.All, wire.Unavailable, 1)()
	case lagging:
		// For this read alone, so that a later one can show an earlier state.
		s.setLag(d.between(0, maxLag))
		defer s.setLag(0)
	}
	reply, err := r.network.RoundTrip(req)
	switch {
	case err != nil || reply.StatusCode >= http.StatusMultipleChoices:
	case q.forHealth():
		r.readHealth(reply, q, f)
	case q.writes():
		r.writes++
		r.scenario.landed(q)
	}
	return reply, err
}

// depart checks a write as it leaves. One that its worker has given up on can overlap with any other, so it ends there.
func (p *process) depart(q request) (ended func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scenario.sending(q)
	subjects := q.subjects
	switch {
	case q.forHook():
		subjects = nil
	case strings.Contains(q.op, "/v1/"):
		// A registration is for its name, and only mentions an address.
		subjects = slices.DeleteFunc(slices.Clone(subjects), func(s string) bool { return strings.HasPrefix(s, "10.") })
	}
	for _, subject := range subjects {
		for _, other := range p.writers[subject] {
			if other != p {
				p.violate(oneWriter, "%s sends %s for %s while a write of %s is on its way",
					p.title, q.op, subject, other.title)
			}
		}
		p.writers[subject] = append(p.writers[subject], p)
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, subject := range subjects {
			at := slices.Index(p.writers[subject], p)
			p.writers[subject] = slices.Delete(p.writers[subject], at, at+1)
		}
	}
}
