package awssim

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// A Query request names its service by the API's version.
const (
	ec2Version         = "2016-11-15"
	autoscalingVersion = "2011-01-01"
	elbVersion         = "2012-06-01"
	elbv2Version       = "2015-12-01"
	stsVersion         = "2011-06-15"
)

// An operation returns the XML inside its result.
type operation func(*Sim, query) (string, *refusal)

var operations = map[string]map[string]operation{
	stsVersion: {"GetCallerIdentity": (*Sim).getCallerIdentity},
	ec2Version: {
		"DescribeInstances":         (*Sim).describeInstances,
		"DescribeInstanceAttribute": onInstance("InstanceId", (*Sim).describeProtection),
		"StopInstances":             onInstance("InstanceId.1", (*Sim).callStop),
		"TerminateInstances":        onInstance("InstanceId.1", (*Sim).callTerminate),
	},
	autoscalingVersion: {
		"DescribeAutoScalingGroups":      (*Sim).describeGroups,
		"DescribeAutoScalingInstances":   (*Sim).describeGroupInstances,
		"DescribeWarmPool":               (*Sim).describeWarmPool,
		"DescribeLifecycleHooks":         (*Sim).describeHooks,
		"RecordLifecycleActionHeartbeat": (*Sim).recordHeartbeat,
		"CompleteLifecycleAction":        (*Sim).completeAction,
		"EnterStandby":                   (*Sim).callEnterStandby,
		"ExitStandby":                    (*Sim).callExitStandby,
	},
	elbVersion: {
		"DescribeLoadBalancerAttributes":      onBalancer((*Sim).describeBalancerAttributes),
		"DescribeInstanceHealth":              onBalancer((*Sim).describeInstanceHealth),
		"RegisterInstancesWithLoadBalancer":   onBalancer((*Sim).registerInstances),
		"DeregisterInstancesFromLoadBalancer": onBalancer((*Sim).deregisterInstances),
	},
	elbv2Version: {
		"DescribeTargetGroups":          (*Sim).describeTargetGroups,
		"DescribeTargetGroupAttributes": onTargetGroup((*Sim).describeTargetGroupAttributes),
		"DescribeTargetHealth":          onTargetGroup((*Sim).describeTargetHealth),
		"RegisterTargets":               onTargetGroup((*Sim).registerTargets),
		"DeregisterTargets":             onTargetGroup((*Sim).deregisterTargets),
	},
}

// ServeHTTP implements http.Handler, for every service on one host.
func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	q := readQuery(r)
	result, refused := s.call(q)
	if refused != nil {
		refused.write(w, q)
		return
	}
	if q.Get("Version") != ec2Version {
		result = element(q.action()+"Result", result)
	}
	writeXML(w, http.StatusOK, element(q.action()+"Response", result))
}

func (s *Sim) call(q query) (string, *refusal) {
	op := operations[q.Get("Version")][q.action()]
	if op == nil {
		return "", refuse("InvalidAction", "The simulator has no action %q in version %q.", q.action(), q.Get("Version"))
	}
	defer s.enter()()
	return op(s, q)
}

// HooksBefore answers heartbeats and completions, which moto lacks, and passes all else on to moto.
// To open a hook for one of moto's instances, Launch or Terminate one here with the same ID and Group.
func (s *Sim) HooksBefore(moto http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch readQuery(r).action() {
		case "RecordLifecycleActionHeartbeat", "CompleteLifecycleAction":
			s.ServeHTTP(w, r)
		default:
			moto.ServeHTTP(w, r)
		}
	})
}

func (*Sim) getCallerIdentity(query) (string, *refusal) {
	return text("Account", Account) + text("Arn", "arn:aws:iam::"+Account+":user/lab") + text("UserId", "AIDALAB"), nil
}

// query is a request's parameters.
type query struct{ url.Values }

// readQuery leaves the body to be read again. A body that is not a form gives no action.
func readQuery(r *http.Request) query {
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		return query{}
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	values, _ := url.ParseQuery(string(body)) // what does not parse is left out, and then missed
	return query{values}
}

func (q query) action() string { return q.Get("Action") }

// list reads the parameters named by a pattern such as "Names.member.%d".
func (q query) list(pattern string) []string {
	var values []string
	for {
		value, ok := q.Values[fmt.Sprintf(pattern, len(values)+1)]
		if !ok {
			return values
		}
		values = append(values, value[0])
	}
}

func (q query) number(name string, otherwise int) int {
	if n, err := strconv.Atoi(q.Get(name)); err == nil {
		return n
	}
	return otherwise
}

// page renders up to size of the items that render does not leave empty. Its token is a position in items.
func page[T any](items []T, from, size int, tokenName string, render func(T) string) (rendered, token string) {
	var out strings.Builder
	for at := max(from, 0); at < len(items); at++ {
		item := render(items[at])
		if item == "" {
			continue
		}
		if size--; size < 0 {
			return out.String(), text(tokenName, strconv.Itoa(at))
		}
		out.WriteString(item)
	}
	return out.String(), ""
}

func element(name string, children ...string) string {
	return "<" + name + ">" + strings.Join(children, "") + "</" + name + ">"
}

func text(name, value string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(value)) // a Builder takes every write
	return element(name, escaped.String())
}

func optional(name, value string) string {
	if value == "" {
		return ""
	}
	return text(name, value)
}

func seconds(name string, d time.Duration) string {
	return text(name, strconv.Itoa(int(d.Seconds())))
}

func writeXML(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body) // a caller that has gone needs no reply
}

// refusal is an error reply.
type refusal struct {
	status        int
	code, message string
}

func refuse(code, format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

func (r *refusal) write(w http.ResponseWriter, q query) {
	detail := text("Code", r.code) + text("Message", r.message)
	if q.Get("Version") == ec2Version {
		writeXML(w, r.status, element("Response", element("Errors", element("Error", detail))))
		return
	}
	writeXML(w, r.status, element("ErrorResponse", element("Error", text("Type", "Sender"), detail)))
}
