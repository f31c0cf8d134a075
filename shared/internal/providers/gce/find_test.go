package gce_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/muster/muster/infra/lab/gcesim"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/resource/kindtest"
)

const inRegion = "project: acme, region: europe-west3"

// findSuite is the suite for the resources in a collection, which add creates with labels in JSON.
func (l *lab) findSuite(kind, where, collection string, add func(name, labels string)) kindtest.FindSuite {
	l.sim.PageSize = 2
	type labelled struct {
		Labels           map[string]string `json:"labels"`
		LabelFingerprint string            `json:"labelFingerprint"`
	}
	encode := func(value any) string {
		text, err := json.Marshal(value)
		if err != nil {
			l.t.Fatal(err)
		}
		return string(text)
	}
	return kindtest.FindSuite{
		Harness: l.Harness, Kind: kind, Where: where, State: "absent", Writes: l.sim.Writes,
		FailReads: func() func() { return l.sim.Fail(wire.Reads, wire.Unavailable, wire.Always) },
		Make: func(_ testing.TB, name string, tags map[string]string) string {
			add(name, encode(tags))
			return collection + "/" + name
		},
		Tag: func(_ testing.TB, path, key, value string) {
			live := read[labelled](l, path)
			live.Labels[key] = value
			l.do(http.MethodPost, path+"/setLabels", encode(live))
		},
		Reached: func(_ testing.TB, path string) bool { return !l.sim.Get(path, new(labelled)) },
	}
}

// add puts a disk or a snapshot in place. fields is JSON without its braces.
func (l *lab) add(path, fields string) {
	l.t.Helper()
	var decoded map[string]any
	if err := json.Unmarshal([]byte("{"+fields+"}"), &decoded); err != nil {
		l.t.Fatal(err)
	}
	l.sim.Add(path, decoded)
}

const snapshots = "projects/acme/global/snapshots"

func TestInstancesCanBeFound(t *testing.T) {
	for state, where := range map[string]string{"absent": "project: acme, zone: europe-west3-a", "stopped": inRegion} {
		inLab(t, func(t *testing.T, l *lab) {
			suite := l.findSuite("gce_instance", where, zone+"/instances", func(name, labels string) {
				l.addInstance(zone, name, strings.Trim(labels, "{}"))
			})
			if suite.State = state; state == "stopped" {
				suite.Stop = func(_ testing.TB, path string) { l.do(http.MethodPost, path+"/stop", "") }
				suite.Reached = func(_ testing.TB,
					path string) bool {
					return l.instance(last(path)).Status == "TERMINATED"
				}
			}
			suite.Run(t)
		})
	}
}

func TestDisksAndSnapshotsCanBeFound(t *testing.T) {
	for _, c := range [][3]string{
		{"gce_disk", "project: acme, zone: europe-west3-a", zone + "/disks"},
		{"gce_disk", inRegion, region + "/disks"},
		{"gce_snapshot", "project: acme", snapshots},
	} {
		inLab(t, func(t *testing.T, l *lab) {
			l.findSuite(c[0], c[1], c[2],
				func(name, labels string) { l.add(c[2]+"/"+name, `"labels": `+labels) }).Run(t)
		})
	}
}

func find(kind, fields, criteria string) string {
	return item(kind+": {"+fields+"}", []string{"find: {" + criteria + "}"})
}

// says fails the test unless the result holds each of the texts.
func says(t *testing.T, result kindtest.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if shown := kindtest.Show(result); !strings.Contains(shown, text) {
			t.Fatalf("want %q in:\n%s", text, shown)
		}
	}
}

func TestFindSparesInstancesThatAreManagedProtectedOrElsewhere(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.addTemplates("base")
		l.do(http.MethodPost, zone+"/instanceGroupManagers",
			`{"name": "web", "targetSize": 1, "instanceTemplate": "global/instanceTemplates/base"}`)
		l.do(http.MethodPost, zone+"/instances?sourceInstanceTemplate=global/instanceTemplates/base",
			`{"name": "protected", "deletionProtection": true}`)
		l.addInstance(zone, "node", `"goog-gke-node": ""`)
		l.addInstance(zone, "asleep", "")
		l.do(http.MethodPost, zone+"/instances/asleep/suspend", "")
		l.addInstance("projects/acme/zones/us-east1-b", "far", "")
		l.awaitOperations()

		stop := find("gce_instance", inRegion+", state: stopped, labels: {seen: night}", "name: '*'")
		says(t, done(t, l.Ensure(stop), "update"), "managed group web", "Kubernetes Engine", "suspended")
		equal(t, "stops", l.sim.Count("instances.stop"), 1)
		equal(t, "labels", l.instance("protected").Labels, map[string]string{"seen": "night"})
		says(t, done(t, l.Ensure(find("gce_instance", inRegion+", state: absent", "name: '*'")), "delete"),
			"deletion protection")
		equal(t, "left", len(l.instances()), 4)

		l.sim.SetUnreachable("zones/europe-west3-c")
		is(t, l.Start(kindtest.Rule(stop)).Once(kindtest.Event("")), "pending", "lacks europe-west3-c")
	})
}

func TestRestoredLeavesWhatSomeoneStartedAndStoppedSince(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.addInstance(zone, "a", `"env": "dev"`)
		l.addInstance(zone, "b", `"env": "dev"`)
		done(t, l.Ensure(find("gce_instance", inRegion+", state: stopped", "labels: {env: dev}")), "update")
		l.do(http.MethodPost, zone+"/instances/b/start", "")
		l.do(http.MethodPost, zone+"/instances/b/stop", "")
		done(t, l.Ensure(find("gce_instance", inRegion+", state: restored", "labels: {env: dev}")), "update")
		equal(t, "statuses", l.instance("a").Status+" "+l.instance("b").Status, "RUNNING TERMINATED")
	})
}

var looseDisks = find("gce_disk", inRegion+", state: absent", "name: '*', grace: 0s")

func TestFindSparesDisksThatAreInUseOrManaged(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.addInstance(zone, "stopped", "")
		l.do(http.MethodPost, zone+"/instances/stopped/stop", "")
		l.add(zone+"/disks/pvc-1", `"description": "{\"kubernetes.io/created-for/pvc/name\":\"data\"}"`)
		l.add(zone+"/disks/replica", `"asyncPrimaryDisk": {"disk": "elsewhere"}`)
		l.add(zone+"/disks/shared", "")
		l.add(zone+"/disks/loose", `"labels": {"env": "dev"}`)
		l.settled(template("name: base, machine_type: e2-small, disk: [{source_image: debian-12}, {source: shared}]"))

		says(t, done(t, l.Ensure(looseDisks), "delete"), "attached to stopped", "Kubernetes", "replicated",
			"template base")
		equal(t, "left", l.disks(), []string{"pvc-1", "replica", "shared", "stopped"})
		made := read[compute.Snapshot](l, snapshots+"/"+l.sim.Names(snapshots)[0])
		equal(t, "the snapshot's labels", made.Labels, map[string]string{"muster-snapshot-of": "loose"})

		l.add(zone+"/disks/scratch", "")
		done(t, l.Ensure(find("gce_disk", inRegion+", state: absent, snapshot: false", "unused: true, grace: 0s")),
			"delete")
		equal(t, "disks and snapshots", []int{len(l.disks()), len(l.sim.Names(snapshots))}, []int{4, 1})
	})
}

func TestDiskGoesOnlyAfterOneGoodSnapshot(t *testing.T) {
	long := strings.Repeat("d", 63)
	inLab(t, func(t *testing.T, l *lab) {
		l.add(zone+"/disks/"+long, "")
		l.sim.FailOperations("disks.createSnapshot", gcesim.QuotaExceeded, 1)
		is(t, l.Ensure(looseDisks), "failed", "Quota")
		equal(t, "disks", l.disks(), []string{long})
	})
	crashEverywhere(t, func(l *lab) { l.add(zone+"/disks/"+long, "") }, looseDisks, func(t *testing.T, l *lab) {
		equal(t, "disks and snapshots", []int{len(l.disks()), len(l.sim.Names(snapshots))}, []int{0, 1})
	})
}

func TestDiskThatIsAttachedDuringItsSnapshotStays(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.addInstance(zone, "db", "")
		l.add(zone+"/disks/data", "")
		l.sim.Intercept(wire.Writes, 1, func(w http.ResponseWriter, r *http.Request, _ wire.Call, next http.Handler) {
			next.ServeHTTP(w, r)
			if err := l.sim.Do(http.MethodPost, zone+"/instances/db/attachDisk",
				`{"source": "`+zone+`/disks/data"}`); err != nil {
				t.Error(err)
			}
		})
		is(t, l.Ensure(looseDisks), "done")
		equal(t, "deletions", l.sim.Count("disks.delete"), 0)
	})
}

// storedKinds are the kinds that keep data, each with a collection of its own.
var storedKinds = [][2]string{
	{"gce_disk", zone + "/disks"}, {"gce_disk", region + "/disks"}, {"gce_snapshot", snapshots},
}

func TestWhatTakesTheNameWhileADeletionIsOnItsWayStays(t *testing.T) {
	for _, c := range storedKinds {
		inLab(t, func(t *testing.T, l *lab) {
			data := c[1] + "/data"
			l.add(data, "")
			deletions := wire.Op("disks.delete", "regionDisks.delete", "snapshots.delete")
			l.sim.Intercept(deletions, 1, func(w http.ResponseWriter, r *http.Request, _ wire.Call, next http.Handler) {
				time.Sleep(10 * time.Second)
				l.add(data, `"description": "new"`)
				next.ServeHTTP(w, r)
			})
			is(t, l.Ensure(find(c[0], "project: acme, state: absent", "name: data, grace: 0s")), "done", "1 skipped")
			equal(t, data, read[compute.Disk](l, data).Description, "new")
		})
	}
}

func TestADiskThatItsDeletionDoesNotFindIsNotReportedGone(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.add(zone+"/disks/data", "")
		l.sim.Intercept(wire.Op("disks.delete"), wire.Always,
			func(w http.ResponseWriter, r *http.Request, _ wire.Call, _ http.Handler) { http.NotFound(w, r) })
		is(t, l.Ensure(looseDisks), "failed")
		equal(t, "disks and snapshots", []int{len(l.disks()), len(l.sim.Names(snapshots))}, []int{1, 1})
	})
}

func TestWhatIsExemptedWhileTheTemplatesAreReadStays(t *testing.T) {
	for _, c := range storedKinds {
		inLab(t, func(t *testing.T, l *lab) {
			data := c[1] + "/data"
			l.add(data, "")
			exempt := fmt.Sprintf(`{"labels": {"muster-keep": "yes"}, "labelFingerprint": %q}`,
				read[compute.Disk](l, data).LabelFingerprint)
			reads := 0
			l.sim.Intercept(wire.Op("instanceTemplates.aggregatedList"), 2,
				func(w http.ResponseWriter, r *http.Request, _ wire.Call, next http.Handler) {
					if reads++; reads == 2 { // the first is the listing's, and this one the second look's
						l.do(http.MethodPost, data+"/setLabels", exempt)
					}
					next.ServeHTTP(w, r)
				})
			result := l.Ensure(find(c[0], "project: acme, state: absent", "name: data, grace: 0s"))
			says(t, done(t, result, "none"), "second look", "muster-keep")
			equal(t, "writes", l.sim.Writes(), 0)
		})
	}
}

func TestFindKeepsTheNewestUsableSnapshotsAndOthersOwn(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		for _, snapshot := range [][2]string{
			{"db-scheduled", `"autoCreated": true`}, {"db-golden", ""}, {"db-1", ""}, {"db-2", ""},
			{"db-uploading", `"status": "UPLOADING"`},
		} {
			l.add(snapshots+"/"+snapshot[0], snapshot[1])
			time.Sleep(time.Hour)
		}
		l.settled(template("name: base, machine_type: e2-small, disk: [{source_snapshot: db-golden}]"))
		old := find("gce_snapshot", "project: acme, state: absent",
			"name: db-*, keep_newest: 1, group_by: resource.source_disk")
		says(t, done(t, l.Ensure(old), "delete"), "snapshot schedule", "template base")
		equal(t, "left", l.sim.Names(snapshots), []string{"db-2", "db-golden", "db-scheduled", "db-uploading"})

		l.settled(find("gce_snapshot", "project: acme, labels: {keep: long}", "name: db-2"))
		equal(t, "labels", read[compute.Snapshot](l, snapshots+"/db-2").Labels, map[string]string{"keep": "long"})
	})
}

func TestFindPermissionsCoverTheCalls(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.addInstance(zone, "a", "")
		l.add(region+"/disks/a", "")
		l.add(zone+"/disks/b", "")
		for _, kind := range []string{"gce_disk", "gce_instance", "gce_snapshot"} {
			for _, fields := range []string{`"labels": {"a": "b"}`, `"state": "absent"`} {
				fields = `"project": "acme", ` + fields
				k, _ := l.spec(kind, "{}")
				spec := reflect.New(k.Finder.Kind.Spec).Interface()
				if err := json.Unmarshal([]byte("{"+fields+"}"), spec); err != nil {
					t.Fatal(err)
				}
				l.sim.Reset()
				equal(t, "changed", l.Ensure(find(kind, fields, "name: '*', grace: 0s")).Changed, true)
				l.checkGranted(k.Finder.Kind.Permissions(spec, literal))
			}
		}
	})
}

func TestSelectorThatMatchesNothingPointsToFind(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.addInstance(zone, "theirs", `"env": "dev"`)
		says(t, done(t, l.Ensure(vm("selector: {env: dev}, state: stopped")), "none"), "matched nothing", "use find")
	})
}
