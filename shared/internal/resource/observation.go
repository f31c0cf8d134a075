package resource

import (
	"context"
	"time"
)

// Observer reads one resource and changes nothing. Only a definite not-found is Absent; any other failure is an error.
// When an earlier step's operation has ended badly, it removes that from the memo and returns [OperationFailed].
type Observer func(ctx context.Context, memo Memo) (Observation, error)

type creatingKey struct{}

// Creating returns the context for a read of a resource that is wanted, and of which the ledger knows nothing.
func Creating(ctx context.Context) context.Context {
	return context.WithValue(ctx, creatingKey{}, true)
}

// IsCreating tells an Observer that Absent can lead to nothing but a try to create. Where the right to write includes
// the right to read, it then need not prove that nothing was hidden from it: the service would refuse that try.
func IsCreating(ctx context.Context) bool { return ctx.Value(creatingKey{}) != nil }

// Memo is a kind's few notes on one resource, such as an operation's name or the power state before a resize.
// Observers and steps edit it in place; the engine stores it, and clears it once the resource is deleted.
// It is never nil and holds no secret.
type Memo map[string]string

// Status is how a resource stands.
type Status string

// The statuses.
const (
	// Absent is a definite "not there".
	Absent Status = "absent"
	// Busy has an operation under way, and takes no step until that ends.
	Busy Status = "busy"
	// Unready exists and takes steps, but is not yet what the spec waits for.
	Unready Status = "unready"
	// Ready has nothing left to wait for.
	Ready Status = "ready"
	// Leaving is being drained or deleted.
	Leaving Status = "leaving"
)

// Observation is one reading of a resource.
type Observation struct {
	Status Status
	// Reason says what a resource that is not Ready waits for, in the service's words where it has some.
	Reason string
	// Unhealthy is a balancer's verdict on an Unready member, as opposed to a check that has not run yet.
	Unhealthy bool
	// Drain is how long Leaving may take in all, where the service has such a setting.
	Drain time.Duration
	// Next is the earliest time at which a resource that is not Ready can change by itself, such as the end of its
	// drain or its next health check. Nobody looks before then. With no Next, or a past one, the resource is polled.
	Next time.Time
	// Idle marks a registration in a place that gets no traffic, such as a target group that no balancer uses.
	Idle bool
	// Weight is how much removing it counts towards an item's max, such as a group's instances. Zero counts as one.
	Weight int
	// Fields are the live fields, those that others set included.
	Fields Fields
	// Owner is for kinds without an OwnerPath that can still tell who made a resource.
	Owner   string
	Outputs Fields
	// ActionOutput names a further output, in which the engine puts what the event did: create, update, delete or none.
	ActionOutput string
	// Notes are shown with the result: a deprecation, or a restart that is due.
	Notes []string
	// Plan returns the steps from this reading to the change, or none when there is nothing to do, as a pure function.
	// It is called for every status but Busy, also when no field differs; not to delete what is Absent.
	// The engine runs the first step only, and then observes and plans again.
	Plan func(Change) ([]Step, error)
	// Prune returns steps that remove old versions which nothing uses and no rollback needs. It may read.
	// The engine runs them all, after a change and in the sweep, and does not wait for them.
	Prune func(ctx context.Context) ([]Step, error)
}

// Change is where a resource should go from an observation.
type Change struct {
	// Delete asks for the resource to go. The other fields are then empty.
	Delete bool
	// Target is the live fields with the desired ones merged in, dropped ones taken out and the owner stamped.
	// Lists whose items all have a distinct "name" are merged by it and keep the items that others added. Other lists
	// are merged by position when their lengths agree, and otherwise replaced.
	Target Fields
	// Diff is how Target differs from the live fields.
	Diff []Difference
	// AllowDisruption is for steps that are optional, such as a restart. The engine refuses the others by itself.
	AllowDisruption bool
}

// Touches reports whether anything at or below one of the top-level fields differs.
func (c Change) Touches(fields ...string) bool {
	for _, d := range c.Diff {
		for _, field := range fields {
			if d.Path[0] == field {
				return true
			}
		}
	}
	return false
}

// Difference is one field that changes. From or To is nil for a field that is not set.
type Difference struct {
	Path     Path
	From, To any
}

// Step is one write. Running it twice, or after an earlier try whose reply was lost, must do no harm.
type Step struct {
	// Name says what it does, such as "register" or "delete version 3". It is the same each time that step is planned,
	// and the engine does not repeat a step that succeeded while reads still show the state from before it.
	Name string
	// Disrupts marks a step that stops or replaces something without the spec having asked for that by its state.
	Disrupts bool
	// Replaces marks a step that deletes the resource in order to make it anew.
	Replaces bool
	// Whole marks a step that writes all of Target, after which the server may fill dropped fields in again.
	Whole bool
	// After holds the step back until then, whatever wait says.
	After time.Time
	// Remember is added to the memo, and stored, before the step runs.
	Remember Memo
	// Check stands in for the first step's Run in a plan: it only reads,
	// and returns the refusal that Run would meet. It may be nil.
	Check func(ctx context.Context) error
	// Run makes the call and does not wait for its effect. token is a UUID that stays the same for this step until it
	// has succeeded or definitely failed, for services that deduplicate requests.
	Run func(ctx context.Context, token string, memo Memo) error
}
