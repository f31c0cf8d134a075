package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/muster/muster/shared/internal/contain"
	"github.com/muster/muster/shared/internal/engine"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/rules"
)

// When a ledger is lost, the resync records the live members anew. The registrations of the others can be found only
// by their stamp. This file finds them, and gives each a member's record again, so that it is judged like any other.

// Stamped is the registrations in one place that carry this deployment's stamp.
type Stamped struct {
	Place string
	// Unrecorded are those that the ledger lacks.
	Unrecorded []resource.Stamp

	all    []resource.Stamp
	fleets []*rules.Fleet
}

// Stamped compares the stamps in the fleets' places with the ledger. It returns what it found also with an error.
func (f *Fleets) Stamped(ctx context.Context) ([]*Stamped, error) {
	rows, err := f.Members.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return f.stamped(ctx, rows, new(resource.Survey))
}

func (f *Fleets) stamped(
	ctx context.Context, rows ledger.Snapshot[Record], survey *resource.Survey,
) ([]*Stamped, error) {
	places, failure := listStamps(ctx, f.file.Fleets, survey)
	if !slices.ContainsFunc(places, func(place *Stamped) bool { return len(place.all) > 0 }) {
		return places, failure
	}
	registered := map[string]bool{}
	for _, key := range rows.Keys() {
		if row, err := rows.Get(key); err == nil { // the resync reports a record that cannot be read
			for _, reg := range row.Value.Registrations {
				registered[engine.Key(reg.Ref)] = true
			}
		}
	}
	for _, place := range places {
		doubtful := where(place.all, func(stamp resource.Stamp) bool { return !registered[engine.Key(stamp.Ref)] })
		var err error
		place.Unrecorded, err = f.withoutRecord(ctx, doubtful)
		failure = errors.Join(failure, err)
	}
	return places, failure
}

// listStamps reads each place once, although several fleets or items may name it.
func listStamps(ctx context.Context, fleets []*rules.Fleet, survey *resource.Survey) (places []*Stamped, failure error) {
	seen := map[string]bool{}
	for _, fleet := range fleets {
		for _, sample := range fleet.Samples(ctx, func(item *rules.Item) bool { return item.Kind.Stamped != nil }) {
			kind, ref := sample.Item.Kind, sample.Desired.Ref
			stamps, err := kind.Stamped(ctx, ref, survey)
			if err != nil {
				failure = errors.Join(failure, fmt.Errorf("%s: %w", kind.Name, err))
				continue
			}
			at := slices.IndexFunc(places, func(place *Stamped) bool { return place.Place == kind.Place(ref) })
			if at < 0 {
				at, places = len(places), append(places, &Stamped{Place: kind.Place(ref)})
			}
			place := places[at]
			place.fleets = append(place.fleets, fleet)
			for _, stamp := range stamps {
				if key := engine.Key(stamp.Ref); !seen[key] {
					seen[key], place.all = true, append(place.all, stamp)
				}
			}
		}
	}
	return places, failure
}

// withoutRecord leaves out what the engine knows: a rule's resources, and joins that began after the members were read.
func (f *Fleets) withoutRecord(ctx context.Context, stamps []resource.Stamp) (unknown []resource.Stamp, _ error) {
	lacking := make([]bool, len(stamps))
	group := contain.NewGroup(surveyors)
	for i, stamp := range stamps {
		group.Go(func() error {
			row, err := f.engine.Records.Get(ctx, engine.Key(stamp.Ref))
			lacking[i] = err == nil && !row.Stored()
			return err
		})
	}
	err := group.Wait()
	for i, stamp := range stamps {
		if lacking[i] {
			unknown = append(unknown, stamp)
		}
	}
	return unknown, err
}

// orphan is an unrecorded registration, with the instance that it is for as one of its place's fleets reads that.
type orphan struct {
	ref    resource.Ref
	fleet  *rules.Fleet
	member resource.Member
}

// Recover records the stamped registrations that the ledger lacks, and checks their members.
func (r *Resync) Recover(ctx context.Context) error {
	places, err := r.fleets.stamped(ctx, r.rows, &r.survey)
	for _, place := range places {
		var mu sync.Mutex
		var orphans []orphan
		sideBySide(place.Unrecorded, r.Problem, func(stamp resource.Stamp) error {
			o, known, err := place.identify(ctx, stamp)
			if known {
				mu.Lock()
				defer mu.Unlock()
				orphans = append(orphans, o)
			}
			return err
		})
		// If not one of a place's instances is known here, the credentials may well be those of another account.
		rightPlace := len(place.Unrecorded) < len(place.all) ||
			slices.ContainsFunc(orphans, func(o orphan) bool { return o.member.Phase != resource.Missing })
		sideBySide(orphans, r.Problem, func(o orphan) error {
			if o.member.Phase == resource.Missing && !rightPlace {
				return nil
			}
			return r.adopt(ctx, o)
		})
	}
	if err != nil {
		r.Problem(err)
	}
	return ctx.Err()
}

// identify reads a stamp's instance wherever the place's fleets look. It is missing only if every one says so.
func (s *Stamped) identify(ctx context.Context, stamp resource.Stamp) (o orphan, known bool, _ error) {
	for _, fleet := range s.fleets {
		selector, can := fleet.Selector.(resource.IDSelector)
		if !can {
			continue
		}
		member, ok, err := selector.LookupID(ctx, stamp.Instance)
		switch {
		case err != nil:
			return orphan{}, false, fmt.Errorf("read %s instances: %w", fleet.Source.Name(), err)
		case ok && member.Phase != resource.Missing:
			return orphan{stamp.Ref, fleet, member}, true, nil
		case ok:
			o, known = orphan{stamp.Ref, fleet, member}, true
		}
	}
	return o, known, nil
}

// adopt records an orphan's registration, unless its instance is a live member, whose join does that.
func (r *Resync) adopt(ctx context.Context, o orphan) error {
	source, member := o.fleet.Source, o.member
	l := r.fleets.newLook(source, Record{}, resource.Notice{Key: member.Key, Place: member.Place})
	r.fleets.identify(l, member)
	if live := member.Phase == resource.Running || member.Phase == resource.Starting; live && len(l.selected) > 0 {
		return nil
	}
	row, err := r.fleets.Members.Get(ctx, ledger.Key(source.Name(), member.Key))
	if err != nil || row.Value.Held(r.fleets.now()) {
		return err
	}
	if !row.Stored() {
		row.Value = Record{
			Source: source.Name(), Key: member.Key, Place: member.Place, ID: member.Instance.ID, Stage: Serving,
		}
		if member.Phase == resource.Missing {
			row.Value.MissingSince, row.Value.NeverSeen = r.fleets.now(), true
		}
	}
	// The next resync checks a member that has a record already, since this one may have counted it.
	checkNow := !row.Stored() && member.Phase != resource.Missing
	row.Value.intend(o.fleet.Name, resource.Desired{Ref: o.ref})
	switch err := r.fleets.Members.Save(ctx, row); {
	case errors.Is(err, ledger.ErrConflict):
		return nil // the next resync tries again
	case err != nil || !checkNow:
		return err
	}
	l.Record = row.Value
	r.fleets.identify(l, member)
	r.check(ctx, row, l)
	return nil
}
