package simulation

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/muster/muster/infra/lab/gcesim"
	"github.com/muster/muster/infra/lab/kubesim"
	"github.com/muster/muster/shared/internal/providers/gce"
	"github.com/muster/muster/shared/internal/providers/kubevirt"
	"github.com/muster/muster/shared/internal/resource"
)

// looseMachines are KubeVirt's. One is in use while Argo CD manages it.
type looseMachines struct{ cluster }

const argoLabel = "argocd.argoproj.io/instance"

func (e *looseMachines) open(r *run) {
	r.count("cleanup of KubeVirt machines")
	e.cluster = r.addCluster(func([]kubesim.Change) {})
}

func (*looseMachines) provider(env resource.Env) resource.Provider { return kubevirt.New(env) }

func (*looseMachines) item(state string) (item, criteria string) {
	return fmt.Sprintf("kubevirt_vm: {namespace: %s, state: %s}", namespace, state), ""
}

func (e *looseMachines) look(name string) standing {
	vm := e.get(kubesim.VMs, name)
	labels := kubesim.Get[kubesim.Object](vm, "metadata.labels")
	return standing{
		exists: vm != nil, stopped: e.get(kubesim.VMIs, name) == nil,
		env: kubesim.Get[string](labels, "env"), kept: labels[resource.KeepKey] != nil, inUse: labels[argoLabel] != nil,
	}
}

func (e *looseMachines) create(name string, as standing) {
	e.addMachine(name, "", gracePeriod)
	e.change(name, as)
}

func (e *looseMachines) change(name string, to standing) {
	labels := kubesim.Object{}
	for key, value := range to.labels() {
		labels[key] = value
	}
	if to.inUse {
		labels[argoLabel] = "shop"
	}
	e.edit(kubesim.VMs, name, func(vm kubesim.Object) { kubesim.Set(vm, "metadata.labels", labels) })
}

// remove does not wait for KubeVirt, so that the name is free at once.
func (e *looseMachines) remove(name string) {
	for _, of := range []schema.GroupVersionResource{kubesim.VMs, kubesim.VMIs} {
		if e.get(of, name) != nil {
			e.edit(of, name, func(object kubesim.Object) {
				delete(kubesim.Get[kubesim.Object](object, "metadata"), "finalizers")
			})
		}
		if e.get(of, name) != nil {
			must(e.Delete(context.Background(), of, namespace, name))
		}
	}
}

func (*looseMachines) takes(request) bool { return true }

// project is a zone of Compute Engine, and the collection in it that a cleanup is for.
type project struct {
	compute    *gcesim.Sim
	collection string
}

type computeResource struct {
	ID, Status, LabelFingerprint string
	Labels                       map[string]string
	Users                        []string
}

func (p *project) openFor(r *run, collection string) {
	r.count("cleanup of Compute Engine " + collection)
	var err error
	p.compute, err = gcesim.New()
	must(err)
	p.collection, p.compute.OperationTime = zonePath+"/"+collection, r.dice("operations").between(time.Second, 15*time.Second)
	r.addService(gceService, service{Probe: p.compute.Probe})
}

func (*project) provider(env resource.Env) resource.Provider { return gce.New(env) }

func (p *project) read(name string) (live computeResource, is standing) {
	is.exists = p.compute.Get(p.collection+"/"+name, &live)
	is.env, is.kept, is.stopped = live.Labels["env"], live.Labels[resource.KeepKey] != "", live.Status == "TERMINATED"
	return live, is
}

func (p *project) relabel(name string, labels map[string]string) {
	live, _ := p.read(name)
	body, _ := json.Marshal(map[string]any{"labels": labels, "labelFingerprint": live.LabelFingerprint}) // it is all text
	_ = p.compute.Do(http.MethodPost, p.collection+"/"+name+"/setLabels", string(body))
}

func (p *project) addInstance(name, disk string) error {
	return p.compute.Do(http.MethodPost, zonePath+"/instances", fmt.Sprintf(`{"name": %q, "networkInterfaces": [{}],
		"machineType": "zones/europe-west3-a/machineTypes/e2-small", "disks": [{"boot": true, %s}]}`, name, disk))
}

func (p *project) remove(name string) { _ = p.compute.Do(http.MethodDelete, p.collection+"/"+name, "") }

// looseInstances are Compute Engine's. One is in use while it is a node of Kubernetes Engine.
type looseInstances struct{ project }

const gkeLabel = "goog-gke-node"

func (e *looseInstances) open(r *run) { e.openFor(r, "instances") }

func (*looseInstances) item(state string) (item, criteria string) {
	return fmt.Sprintf("gce_instance: {project: acme, zone: %s, state: %s}", path.Base(zonePath), state), ""
}

func (e *looseInstances) look(name string) standing {
	live, is := e.read(name)
	_, is.inUse = live.Labels[gkeLabel]
	return is
}

func (e *looseInstances) create(name string, as standing) {
	must(e.addInstance(name, `"autoDelete": true`))
	e.change(name, as)
}

func (e *looseInstances) change(name string, to standing) {
	labels := to.labels()
	if to.inUse {
		labels[gkeLabel] = ""
	}
	e.relabel(name, labels)
}

func (*looseInstances) takes(request) bool { return true }

// looseDisks are Compute Engine's. One is in use while it is attached.
type looseDisks struct {
	project
	nameID func(id, name string)
}

func (e *looseDisks) open(r *run) {
	e.openFor(r, "disks")
	e.nameID = r.nameID
}

func (*looseDisks) item(state string) (item, criteria string) {
	return fmt.Sprintf("gce_disk: {project: acme, zone: %s, state: %s}", path.Base(zonePath), state), ", unused: true"
}

func (e *looseDisks) look(name string) standing {
	live, is := e.read(name)
	is.inUse = len(live.Users) > 0
	return is
}

func (e *looseDisks) create(name string, as standing) {
	must(e.compute.Do(http.MethodPost, e.collection, fmt.Sprintf(`{"name": %q}`, name)))
	live, _ := e.read(name)
	e.nameID(live.ID, name)
	e.change(name, as)
}

func (e *looseDisks) change(name string, to standing) {
	e.relabel(name, to.labels())
	if user := "user-of-" + name; to.inUse {
		_ = e.addInstance(user, fmt.Sprintf(`"source": %q`, e.collection+"/"+name))
	} else {
		_ = e.compute.Do(http.MethodDelete, gcePath(user), "")
	}
}

func (*looseDisks) takes(q request) bool { return strings.HasPrefix(q.op, http.MethodDelete) }

// hasSnapshot reports whether the very disk that a request would take has a finished snapshot, or has gone already.
func (e *looseDisks) hasSnapshot(q request) bool {
	const snapshots = "projects/acme/global/snapshots"
	disk, is := e.read(path.Base(q.op))
	return !is.exists ||
		slices.ContainsFunc(e.compute.Names(snapshots), func(one string) bool {
			var snapshot struct{ Status, SourceDiskID string }
			return e.compute.Get(snapshots+"/"+one, &snapshot) && snapshot.Status == "READY" &&
				snapshot.SourceDiskID == disk.ID
		})
}
