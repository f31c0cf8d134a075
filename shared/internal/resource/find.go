package resource

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"
)

// FindDefinition lets an item with find stand for the resources of a kind, whoever made them. The kind lists, reads and
// writes. Matching, marks, max, ownership and the second look belong to package find.
//
// S is the spec of such an item, and need not be the kind's usual one. It holds where to look (flagged id), state
// (with no default: an item without one only looks), tags or labels to set, and [Waiting]. It is stored with the
// marks, so no field is sensitive. A kind that takes a snapshot before it deletes adds the id field snapshot.
type FindDefinition[S any] struct {
	FindInfo
	// Wish says what the spec asks of each match. It is a pure function.
	Wish func(spec *S) Wish
	// Open prepares to look where the spec says. It is called in every pass, may read, and never writes.
	Open func(ctx context.Context, spec *S) (Search, error)
	// Permissions covers listing, reading, and the writes that the spec asks for. A spec that only looks gets no write.
	Permissions func(spec *S, use Usage) Permissions
	// Diagnose checks, read-only, what the spec depends on. If it is nil, the check is that one page can be listed.
	Diagnose func(ctx context.Context, spec *S, use Usage) []Finding
}

// FindInfo describes how a kind is found.
type FindInfo struct {
	// Doc is Markdown for the reference page: what is listed, what counts as unused, and what is skipped.
	Doc string
	// Example is one item with find, as YAML that starts with "- ".
	Example string
	// Fields are the keys of [Found.Fields].
	Fields []Output
	// TellsUse marks a kind that fills in [Found.InUse]. Without it, unused is refused.
	TellsUse bool
	// Undated marks a kind with no time of creation, so that older_than and keep_newest are refused.
	Undated bool
	// HoldsData marks a volume or a disk, whose deletion needs a grace.
	HoldsData bool
}

// Wish is what an item with find asks of each match. The zero Wish only looks.
type Wish struct {
	State WishedState
	// Tags says that the item sets tags or labels.
	Tags bool
}

// WishedState is a spec's state, with its synonyms resolved. It is "" when the state is left as it is.
type WishedState string

// The states that an item with find can ask for.
const (
	WishRunning WishedState = "running"
	WishStopped WishedState = "stopped"
	// WishRestored undoes a stop. Package find lets it through only to what muster stopped, so a machine's kind treats
	// it as WishRunning. A kind that needs more, such as a group's sizes, keeps that with the stop's [Step.Remember].
	WishRestored WishedState = "restored"
	WishAbsent   WishedState = "absent"
)

// Search is the way to one place's resources, for one spec. Its functions are called from many goroutines.
type Search struct {
	// Place names where it looks, such as "111122223333/eu-west-1". Every spelling of one place gives the same text.
	Place string
	// List returns one page, and a cursor for the next or "". The first cursor is "", and another process may go on
	// from any. It asks the service to apply as much of the filter as it can, and may return more than matches.
	// Its calls grow with pages, not with resources: it leaves to Read whatever costs a call for each, and reads what
	// many share [Once]. It leaves out what is gone or being deleted. A page with a part missing is an error.
	List func(ctx context.Context, filter Filter, cursor string, survey *Survey) (page []Found, next string, err error)
	// Read reads one resource in full, or returns nil for one that is definitely gone or being deleted.
	// With a nil survey it is the second look, just before a write, and rests on no cache.
	// A long lookup, such as who uses what, comes before the read of the resource, which would otherwise grow old.
	Read func(ctx context.Context, ref Ref, survey *Survey) (*Found, error)
	// Desire is a pure function that gives one match as the spec wants it, with tags and power in Unclaimed. The engine
	// takes it from there as for any item, but stamps and claims nothing. No step creates: for a resource that has
	// gone, the plan is not asked for unless the wish is WishAbsent and the status is not Absent.
	Desire func(ref Ref) Desired
}

// ErrStaleCursor is List's error for a cursor that the service no longer takes. The listing then starts over.
var ErrStaleCursor = errors.New("the listing has expired")

// Filter is the part of a find that a service may be able to apply.
type Filter struct {
	Tags map[string]Pattern
	// Name is nil when any name will do.
	Name Pattern
}

// Found is one resource as a find sees it.
type Found struct {
	// Ref is the one that the kind's other items give the same resource, so that they share its lease and its order.
	Ref Ref
	// ID is the service's own id, such as vol-0abc, or else the name. Name is what a find's name is matched against.
	ID, Name string
	// Tags are its tags, labels or meta. They include [OwnerKey] and [KeepKey] where it has them.
	Tags map[string]string
	// State is the service's own word.
	State string
	// Created also tells it from an earlier resource of the same name. It is zero only for an Undated kind.
	Created time.Time
	// Fields are the kind's own, as plain values or time.Time. Every declared key is there.
	Fields Fields

	// InUse says what is attached to it or refers to it, such as "attached to i-0abc". It is then never deleted.
	InUse string
	// Skip says why the spec's wish must not be carried out on it, such as "it has termination protection".
	// It covers what is protected, shared or managed by a service. Package find sees to muster's own tags and pools.
	Skip string
	// Unusable marks one that keep_newest does not count, such as an image that failed or is still being made.
	Unusable bool
	// Stopped marks one that is stopped or stopping, so that a stop has nothing to do and does not count towards max.
	Stopped bool
	// Started changes whenever it is started, and not when it is stopped: the time of its last start, say. If it has
	// changed since muster's stop, the present stop is someone else's. It is "" where the service does not tell.
	Started string
	// Weight is how much it counts towards max, such as a group's instances. Zero counts as one.
	Weight int
}

// KeepKey is the tag or label that exempts a resource from every find, whatever its value.
const KeepKey = "muster-keep"

// StoppedKey is where a resource's memo says that muster stopped it. The value is [Found.Started] at that time.
const StoppedKey = "stopped-by-muster"

// DeletionKey is where the memo names the deletion that a find is making. Another deletion has another value, and
// starts with an empty memo, so that it never rests on an earlier one's snapshot.
const DeletionKey = "deletion"

// Finder is a FindDefinition with the spec type erased.
type Finder struct {
	FindInfo
	// Kind is the kind as an item with find has it: with that spec and its permissions, and a match's fields as outputs.
	Kind *Kind
	Wish func(spec any) Wish
	Open func(ctx context.Context, spec any) (Search, error)
}

// foundOutputs are the fields that every match has.
var foundOutputs = []Output{
	{Name: "id", Doc: "Its id."},
	{Name: "name", Doc: "Its name."},
	{Name: "tags", Doc: "Its tags or labels."},
	{Name: "state", Doc: "Its state, in the service's word."},
	{Name: "created", Doc: "When it was created."},
	{Name: "age", Doc: "How long ago that was."},
}

// WithFind lets a kind's items take find, and returns the kind.
func WithFind[S any](kind *Kind, d FindDefinition[S]) *Kind {
	kind.Finder = FindOnly(kind.Info, d).Finder
	return kind
}

// FindOnly makes a kind whose items all have find.
func FindOnly[S any](info Info, d FindDefinition[S]) *Kind {
	if d.Diagnose == nil {
		d.Diagnose = func(ctx context.Context, spec *S, use Usage) []Finding {
			return d.tryListing(ctx, info.Name, spec, use)
		}
	}
	// Missing, so that the sweep forgets a write whose end nobody saw. The next run of the find will read it.
	needsFind := Missingf("%s works only with find", info.Name)
	kind := Define(Definition[S]{
		Info: Info{
			Name: info.Name, Provider: info.Provider, Doc: info.Doc, Origin: info.Origin, Example: d.Example,
			AbsentStates: info.AbsentStates, WaitTimeout: info.WaitTimeout, Outputs: slices.Concat(foundOutputs, d.Fields),
		},
		Resolve:     func(context.Context, *S, Request) (Resolution, error) { return Resolution{}, needsFind },
		Recall:      func(context.Context, Ref, Request) (Observer, error) { return nil, needsFind },
		Permissions: d.Permissions, Diagnose: d.Diagnose,
	})
	kind.Finder = &Finder{
		FindInfo: d.FindInfo, Kind: kind,
		Wish: func(spec any) Wish { return d.Wish(spec.(*S)) },
		Open: func(ctx context.Context, spec any) (Search, error) { return d.Open(ctx, spec.(*S)) },
	}
	return kind
}

// tryListing lists one page, unless an expression says where to look.
func (d FindDefinition[S]) tryListing(ctx context.Context, kind string, spec *S, use Usage) []Finding {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[S]()) {
		if use.Dynamic != nil && hasFlag(field, "id") && use.Dynamic(jsonName(field)) {
			return nil
		}
	}
	finding := Finding{Subject: "find " + kind}
	search, err := d.Open(ctx, spec)
	if err == nil {
		finding.Subject += " in " + search.Place
		_, _, err = search.List(ctx, Filter{}, "", new(Survey))
	}
	if err != nil {
		finding.Problem, finding.Fix = err.Error(), "check where the item looks, and grant what muster iam prints"
	}
	return []Finding{finding}
}

func hasFlag(field reflect.StructField, flag string) bool {
	return slices.Contains(strings.Split(field.Tag.Get("muster"), ","), flag)
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}
