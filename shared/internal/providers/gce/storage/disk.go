package storage

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/muster/muster/shared/internal/providers/gce/gceapi"
	"github.com/muster/muster/shared/internal/providers/gce/gcekind"
	"github.com/muster/muster/shared/internal/providers/gce/link"
	"github.com/muster/muster/shared/internal/providers/gce/val"
	"github.com/muster/muster/shared/internal/resource"
)

const diskKindName = "gce_disk"

const diskDoc = `A disk is unused when it is attached to no instance, running or stopped, and no instance template of
the project names it. Skipped are the volumes of Kubernetes, whose pods may only be scaled to zero; the disks of
services such as Dataproc; and disks that are replicated to or from another region.

Before a disk is deleted, a snapshot of it is made and awaited. It is named muster-DISK-HASH and has only the label
muster-snapshot-of, so a find for the disk's labels never meets it. It stays until someone deletes it.`

// snapshotLabel holds, on the snapshot that is made before a deletion, the name of the disk.
const snapshotLabel = "muster-snapshot-of"

type diskSpec struct {
	gcekind.Account
	gcekind.Area
	Snapshot *bool `json:"snapshot" muster:"id" default:"true" doc:"Make a snapshot of a disk before deleting it."`
	wish
}

func (s *diskSpec) snapshots() bool { return s.State != "" && (s.Snapshot == nil || *s.Snapshot) }

func diskKind(cloud *gceapi.Cloud) *resource.Kind {
	info := resource.Info{
		Name: diskKindName, Provider: gceapi.Provider,
		Doc: "Compute Engine disks, zonal and regional, that a find selects.",
	}
	return resource.FindOnly(info, resource.FindDefinition[diskSpec]{
		FindInfo: resource.FindInfo{
			Doc: diskDoc, TellsUse: true, HoldsData: true,
			Example: "- gce_disk: {project: acme, region: europe-west3, state: absent}\n" +
				"  find: {labels: {env: dev}, unused: true, grace: 7d}\n",
			Fields: []resource.Output{
				{Name: "zone", Doc: "Its zone, which is empty for a regional disk."},
				{Name: "region", Doc: "Its region."},
				{Name: "size", Doc: "Its size in GB."},
				{Name: "type", Doc: "Its type, such as pd-ssd."},
				{Name: "last_used", Doc: "When it was last attached or detached, or else created."},
			},
		},
		Wish: func(spec *diskSpec) resource.Wish { return spec.wish.wish() },
		Open: func(ctx context.Context, spec *diskSpec) (resource.Search, error) {
			client, err := spec.Open(ctx, cloud, nil)
			d := disks{Client: client, spec: spec}
			return resource.Search{Place: spec.Place(client.Project), List: d.list, Read: d.read, Desire: d.desire}, err
		},
		Permissions: diskPermissions,
	})
}

func diskPermissions(spec *diskSpec, use resource.Usage) resource.Permissions {
	var g gcekind.Grants
	deletes, labels := spec.writes(use)
	g.Add(true, "disks.list", "disks.get", "instanceTemplates.list")
	g.Add(deletes || labels, "zoneOperations.get")
	g.Add((deletes || labels) && spec.Zone == "", "regionOperations.get")
	g.Add(labels, "disks.setLabels")
	g.Add(deletes, "disks.delete")
	g.Add(deletes && (spec.Snapshot == nil || *spec.Snapshot),
		"disks.createSnapshot", "snapshots.create", "snapshots.get", "snapshots.setLabels")
	return g.Permissions()
}

// disks is one search for disks.
type disks struct {
	gceapi.Client
	spec *diskSpec
}

func (d disks) list(
	ctx context.Context, filter resource.Filter, cursor string, survey *resource.Survey,
) (page []resource.Found, next string, err error) {
	all, next, err := d.page(ctx, gcekind.ListFilter(filter), cursor)
	if err != nil {
		return nil, "", fmt.Errorf("list the disks: %w", err)
	}
	if len(all) == 0 {
		return nil, next, nil
	}
	uses, err := templateUses(ctx, d.Client, survey)
	if err != nil {
		return nil, "", err
	}
	for _, live := range all {
		if found := d.describe(live, uses); found != nil && d.spec.Holds(locationOf(live)) {
			page = append(page, *found)
		}
	}
	return page, next, nil
}

func (d disks) page(ctx context.Context, filter, token string) (all []*compute.Disk, next string, err error) {
	if zone := d.spec.Zone; zone != "" {
		page, err := gceapi.Paged(d.Disks.List(d.Project, zone).Filter(filter), token).Context(ctx).Do()
		return val.OrZero(page).Items, val.OrZero(page).NextPageToken, gceapi.ListError(err, token)
	}
	page, err := gceapi.Paged(d.Disks.AggregatedList(d.Project).Filter(filter), token).Context(ctx).Do()
	if err != nil {
		return nil, "", gceapi.ListError(err, token)
	}
	for _, scope := range val.SortedKeys(page.Items) {
		all = append(all, page.Items[scope].Disks...)
	}
	return all, page.NextPageToken, gceapi.CheckReach(page.Unreachables, d.spec.Location())
}

func locationOf(live *compute.Disk) link.Location {
	if live.Zone != "" {
		return link.Location{Zone: link.Name(live.Zone)}
	}
	return link.Location{Region: link.Name(live.Region)}
}

// at returns the calls on the disk that a ref names.
func (d disks) at(ref resource.Ref) diskCalls {
	where := link.Location{Zone: link.After(ref.ID, "zones"), Region: link.After(ref.ID, "regions")}
	return diskCalls{Client: d.Client, Location: where, name: link.Name(ref.ID)}
}

func (d disks) read(ctx context.Context, ref resource.Ref, survey *resource.Survey) (*resource.Found, error) {
	uses, err := templateUses(ctx, d.Client, survey)
	if err != nil {
		return nil, err
	}
	live, err := d.at(ref).get(ctx)
	if live == nil {
		return nil, err
	}
	return d.describe(live, uses), nil
}

// describe returns nil for a disk that is being deleted.
func (d disks) describe(live *compute.Disk, uses map[string]string) *resource.Found {
	if live.Status == "DELETING" {
		return nil
	}
	where := locationOf(live)
	locator := gceapi.Locator{Access: d.Access, Location: where, Name: live.Name}
	found := &resource.Found{
		Ref: resource.NewRef(diskKindName, link.Path(d.Project, where, "disks", live.Name), live.Name, locator),
		ID:  idText(live.Id), Name: live.Name, Tags: live.Labels, State: live.Status,
		Created: val.Time(live.CreationTimestamp), InUse: uses[live.Name], Unusable: live.Status != "READY",
		Fields: resource.Fields{
			"zone": where.Zone, "region": where.InRegion(), "size": live.SizeGb, "type": link.Name(live.Type),
			"last_used": lastUsed(live),
		},
	}
	if len(live.Users) > 0 {
		found.InUse = "attached to " + link.Name(live.Users[0])
	}
	switch {
	case d.spec.State == "":
	case live.AsyncPrimaryDisk != nil || len(live.AsyncSecondaryDisks) > 0:
		found.Skip = "it is replicated to or from another region"
	case live.Status != "READY" && (live.Status != "FAILED" || d.spec.snapshots()):
		found.Skip = "it is " + live.Status
	default:
		found.Skip = gcekind.ManagedBy(live.Labels, live.Description)
	}
	return found
}

func lastUsed(live *compute.Disk) time.Time {
	return slices.MaxFunc([]time.Time{
		val.Time(live.CreationTimestamp), val.Time(live.LastAttachTimestamp), val.Time(live.LastDetachTimestamp),
	}, time.Time.Compare)
}

func (d disks) desire(ref resource.Ref) resource.Desired {
	disk := d.at(ref)
	observe := func(ctx context.Context, _ resource.Memo) (resource.Observation, error) {
		live, err := disk.get(ctx)
		if live == nil {
			return gone, err
		}
		remove := []resource.Step{disk.deletion(live.Id)}
		if d.spec.snapshots() {
			name := snapshotName(live)
			switch snapshot, err := gceapi.Found(d.Snapshots.Get(d.Project, name).Context(ctx).Do()); {
			case err != nil:
				return resource.Observation{}, fmt.Errorf("read the snapshot %s: %w", name, err)
			case snapshot == nil:
				remove = slices.Insert(remove, 0, disk.snapshot(name))
			case snapshot.Status == "FAILED" || snapshot.SourceDiskId != idText(live.Id):
				return resource.Observation{}, resource.Permanentf(
					"the snapshot %s does not hold this disk's data, so the disk stays; delete that snapshot", name)
			case snapshot.Status != "READY":
				return resource.Observation{
					Status: resource.Busy, Reason: "the snapshot " + name + " is " + snapshot.Status,
				}, nil
			}
		}
		return reading(live.Status, live.Labels, remove, func(labels map[string]string) resource.Step {
			return disk.relabel(labels, live.LabelFingerprint)
		})
	}
	return d.spec.desired(ref, d.AfterOperation(disk.Location, nil, observe))
}

// snapshotName is the same in every try, so that no second snapshot is made. It changes once the disk has been used
// again, since the snapshot of an earlier try then lacks data.
func snapshotName(live *compute.Disk) string {
	const room = 63 - len("muster--") - 8
	sum := sha256.Sum256(fmt.Append(nil, live.Id, lastUsed(live).UnixMilli()))
	return fmt.Sprintf("muster-%.*s-%x", room, live.Name, sum[:4])
}

// diskCalls makes the calls on one disk. The SDK has each twice, for zones and for regions.
type diskCalls struct {
	gceapi.Client
	link.Location
	name string
}

func (c diskCalls) get(ctx context.Context) (*compute.Disk, error) {
	if c.Zone != "" {
		return gceapi.Found(c.Disks.Get(c.Project, c.Zone, c.name).Context(ctx).Do())
	}
	return gceapi.Found(c.RegionDisks.Get(c.Project, c.Region, c.name).Context(ctx).Do())
}

func (c diskCalls) deletion(id uint64) resource.Step {
	if c.Zone != "" {
		return gceapi.Deletion("delete", c.Disks.Delete(c.Project, c.Zone, idText(id)))
	}
	return gceapi.Deletion("delete", c.RegionDisks.Delete(c.Project, c.Region, idText(id)))
}

func (c diskCalls) snapshot(name string) resource.Step {
	step := "make the snapshot " + name
	snapshot := &compute.Snapshot{
		Name: name, Description: "Made before muster deleted the disk " + c.name + ".",
		Labels: map[string]string{snapshotLabel: c.name},
	}
	if c.Zone != "" {
		return gceapi.Step(step, c.Disks.CreateSnapshot(c.Project, c.Zone, c.name, snapshot))
	}
	return gceapi.Step(step, c.RegionDisks.CreateSnapshot(c.Project, c.Region, c.name, snapshot))
}

func (c diskCalls) relabel(labels map[string]string, fingerprint string) resource.Step {
	const step = "set the labels"
	if c.Zone != "" {
		request := &compute.ZoneSetLabelsRequest{Labels: labels, LabelFingerprint: fingerprint}
		return gceapi.Step(step, c.Disks.SetLabels(c.Project, c.Zone, c.name, request))
	}
	request := &compute.RegionSetLabelsRequest{Labels: labels, LabelFingerprint: fingerprint}
	return gceapi.Step(step, c.RegionDisks.SetLabels(c.Project, c.Region, c.name, request))
}
