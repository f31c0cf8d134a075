// Package storage has the kinds gce_disk and gce_snapshot, which clean up with find.
package storage

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/api/compute/v1"

	"github.com/muster/muster/shared/internal/providers/gce/gceapi"
	"github.com/muster/muster/shared/internal/providers/gce/gcekind"
	"github.com/muster/muster/shared/internal/providers/gce/link"
	"github.com/muster/muster/shared/internal/providers/gce/parts"
	"github.com/muster/muster/shared/internal/providers/gce/val"
	"github.com/muster/muster/shared/internal/resource"
)

// Kinds returns gce_disk and gce_snapshot.
func Kinds(cloud *gceapi.Cloud) []*resource.Kind {
	return []*resource.Kind{diskKind(cloud), snapshotKind(cloud)}
}

// wish is the part of a spec that says what becomes of each match.
type wish struct {
	State  string       `json:"state"  enum:"absent" doc:"absent deletes each match."`
	Labels parts.Labels `json:"labels" doc:"Labels to set. The others stay."`
	resource.Waiting
}

// Validate implements resource.Validator.
func (w wish) Validate() []resource.Problem {
	var p gcekind.Problems
	parts.Decoration{Labels: w.Labels}.Check(&p)
	return p
}

func (w wish) wish() resource.Wish {
	return resource.Wish{State: resource.WishedState(w.State), Tags: len(w.Labels) > 0}
}

// writes tells which writes the item may make.
func (w wish) writes(use resource.Usage) (deletes, labels bool) {
	return w.State != "" || use.Dynamic("state"), len(w.Labels) > 0 || use.Dynamic("labels")
}

func (w wish) desired(ref resource.Ref, observe resource.Observer) resource.Desired {
	wanted, _ := resource.ToFields(labelled{parts.Texts(w.Labels)}) // strings always encode
	return resource.Desired{Ref: ref, Unclaimed: wanted, Observe: observe}
}

// labelled is the canonical form of a disk or a snapshot: its labels are all that muster changes.
type labelled struct {
	Labels map[string]string `json:"labels,omitempty"`
}

// reading is the observation of a disk or snapshot that exists. remove is the steps that delete it.
func reading(
	status string, labels map[string]string, remove []resource.Step, relabel func(map[string]string) resource.Step,
) (seen resource.Observation, err error) {
	if slices.Contains([]string{"CREATING", "RESTORING", "UPLOADING", "DELETING"}, status) {
		return resource.Observation{Status: resource.Busy, Reason: "it is " + status}, nil
	}
	seen.Status = resource.Ready
	seen.Plan = func(change resource.Change) ([]resource.Step, error) {
		if change.Delete {
			return remove, nil
		}
		target, err := resource.FromFields[labelled](change.Target)
		if err != nil || !change.Touches("labels") {
			return nil, err
		}
		return []resource.Step{relabel(target.Labels)}, nil
	}
	seen.Fields, err = resource.ToFields(labelled{labels})
	return seen, err
}

// idText spells an id for a call's path. A deletion goes by the id, since a new disk or snapshot can take the name
// within seconds. Google's discovery document allows an id there, though its prose speaks only of the name.
func idText(id uint64) string { return strconv.FormatUint(id, 10) }

// gone is the observation of one that does not exist. Nothing creates it.
var gone = resource.Observation{
	Status: resource.Absent, Plan: func(resource.Change) ([]resource.Step, error) { return nil, nil },
}

// templateUses tells which instance template refers to a disk or a snapshot. Google lets either be deleted all the
// same, and the template's group then cannot create instances. A snapshot is known by its path. A disk is known by its
// name alone, since a template names no zone.
func templateUses(ctx context.Context, in gceapi.Client, survey *resource.Survey) (map[string]string, error) {
	return resource.Once(survey, "gce template uses "+in.Project, func() (map[string]string, error) {
		uses := map[string]string{}
		note := func(template *compute.InstanceTemplate) {
			for _, disk := range val.OrZero(template.Properties).Disks {
				snapshot := link.Path(in.Project, link.Location{}, "snapshots",
					val.OrZero(disk.InitializeParams).SourceSnapshot)
				for _, used := range []string{link.Name(disk.Source), snapshot} {
					uses[used] = "the instance template " + template.Name + " refers to it"
				}
			}
		}
		err := in.InstanceTemplates.AggregatedList(in.Project).Pages(ctx,
			func(page *compute.InstanceTemplateAggregatedList) error {
				for _, scope := range page.Items {
					for _, template := range scope.InstanceTemplates {
						note(template)
					}
				}
				return nil
			})
		if err != nil {
			return nil, fmt.Errorf("list the instance templates: %w", gceapi.Classify(err))
		}
		return uses, nil
	})
}
