package storage

import (
	"context"
	"fmt"

	"google.golang.org/api/compute/v1"

	"github.com/muster/muster/shared/internal/providers/gce/gceapi"
	"github.com/muster/muster/shared/internal/providers/gce/gcekind"
	"github.com/muster/muster/shared/internal/providers/gce/link"
	"github.com/muster/muster/shared/internal/providers/gce/val"
	"github.com/muster/muster/shared/internal/resource"
)

const snapshotKindName = "gce_snapshot"

const snapshotDoc = `It lists the project's global snapshots. One is unused when no instance template of the project
refers to it; a template in another project is not seen. Skipped are those that a snapshot schedule made, which has a
retention of its own, those of Kubernetes and other services, and those still being made. Deleting a snapshot is safe
for the later ones of its disk, since Google moves the data that they need.`

type snapshotSpec struct {
	gcekind.Account
	wish
}

func snapshotKind(cloud *gceapi.Cloud) *resource.Kind {
	info := resource.Info{
		Name: snapshotKindName, Provider: gceapi.Provider, Doc: "Compute Engine snapshots that a find selects.",
	}
	return resource.FindOnly(info, resource.FindDefinition[snapshotSpec]{
		FindInfo: resource.FindInfo{
			Doc: snapshotDoc, TellsUse: true,
			Example: "- gce_snapshot: {project: acme, state: absent}\n" +
				"  find: {name: db-*, older_than: 30d, keep_newest: 3, group_by: resource.source_disk}\n",
			Fields: []resource.Output{
				{Name: "source_disk", Doc: "The path of the disk that it was made from."},
				{Name: "size", Doc: "That disk's size in GB."},
			},
		},
		Wish: func(spec *snapshotSpec) resource.Wish { return spec.wish.wish() },
		Open: func(ctx context.Context, spec *snapshotSpec) (resource.Search, error) {
			client, err := spec.Open(ctx, cloud, nil)
			s := snapshots{Client: client, spec: spec}
			return resource.Search{Place: client.Project, List: s.list, Read: s.read, Desire: s.desire}, err
		},
		Permissions: func(spec *snapshotSpec, use resource.Usage) resource.Permissions {
			var g gcekind.Grants
			deletes, labels := spec.writes(use)
			g.Add(true, "snapshots.list", "snapshots.get", "instanceTemplates.list")
			g.Add(deletes || labels, "globalOperations.get")
			g.Add(labels, "snapshots.setLabels")
			g.Add(deletes, "snapshots.delete")
			return g.Permissions()
		},
	})
}

// snapshots is one search for snapshots.
type snapshots struct {
	gceapi.Client
	spec *snapshotSpec
}

func (s snapshots) list(
	ctx context.Context, filter resource.Filter, cursor string, survey *resource.Survey,
) (page []resource.Found, next string, err error) {
	all, err := gceapi.Paged(s.Snapshots.List(s.Project).Filter(gcekind.ListFilter(filter)), cursor).Context(ctx).Do()
	if err != nil {
		return nil, "", fmt.Errorf("list the snapshots: %w", gceapi.ListError(err, cursor))
	}
	if len(all.Items) == 0 {
		return nil, all.NextPageToken, nil
	}
	uses, err := templateUses(ctx, s.Client, survey)
	if err != nil {
		return nil, "", err
	}
	for _, live := range all.Items {
		if found := s.describe(live, uses); found != nil {
			page = append(page, *found)
		}
	}
	return page, all.NextPageToken, nil
}

func (s snapshots) get(ctx context.Context, ref resource.Ref) (*compute.Snapshot, error) {
	return gceapi.Found(s.Snapshots.Get(s.Project, link.Name(ref.ID)).Context(ctx).Do())
}

func (s snapshots) read(ctx context.Context, ref resource.Ref, survey *resource.Survey) (*resource.Found, error) {
	uses, err := templateUses(ctx, s.Client, survey)
	if err != nil {
		return nil, err
	}
	live, err := s.get(ctx, ref)
	if live == nil {
		return nil, err
	}
	return s.describe(live, uses), nil
}

// describe returns nil for a snapshot that is being deleted.
func (s snapshots) describe(live *compute.Snapshot, uses map[string]string) *resource.Found {
	if live.Status == "DELETING" {
		return nil
	}
	path := link.Path(s.Project, link.Location{}, "snapshots", live.Name)
	found := &resource.Found{
		Ref: resource.NewRef(snapshotKindName, path, live.Name, gceapi.Locator{Access: s.Access, Name: live.Name}),
		ID:  idText(live.Id), Name: live.Name, Tags: live.Labels, State: live.Status,
		Created: val.Time(live.CreationTimestamp), InUse: uses[path], Unusable: live.Status != "READY",
		Fields: resource.Fields{"source_disk": link.Relative(live.SourceDisk), "size": live.DiskSizeGb},
	}
	switch {
	case s.spec.State == "":
	case live.AutoCreated || live.SourceSnapshotSchedulePolicy != "":
		found.Skip = "a snapshot schedule manages it"
	case live.Status != "READY" && live.Status != "FAILED":
		found.Skip = "it is " + live.Status
	default:
		found.Skip = gcekind.ManagedBy(live.Labels, live.Description)
	}
	return found
}

func (s snapshots) desire(ref resource.Ref) resource.Desired {
	observe := func(ctx context.Context, _ resource.Memo) (resource.Observation, error) {
		live, err := s.get(ctx, ref)
		if live == nil {
			return gone, err
		}
		remove := []resource.Step{gceapi.Deletion("delete", s.Snapshots.Delete(s.Project, idText(live.Id)))}
		return reading(live.Status, live.Labels, remove, func(labels map[string]string) resource.Step {
			request := &compute.GlobalSetLabelsRequest{Labels: labels, LabelFingerprint: live.LabelFingerprint}
			return gceapi.StepOf("set the labels", func(ctx context.Context, _ string) (*compute.Operation, error) {
				return s.Snapshots.SetLabels(s.Project, live.Name, request).Context(ctx).Do()
			})
		})
	}
	return s.spec.desired(ref, s.AfterOperation(link.Location{}, nil, observe))
}
