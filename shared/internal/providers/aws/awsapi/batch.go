package awsapi

import (
	"context"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/shared/internal/headroom"
	"github.com/muster/muster/shared/internal/resource"
)

// Batcher turns many callers' items into few calls. Each key has one call in flight at most. An item that finds none
// goes out at once; those that come meanwhile share the next, so no answer is older than its question.
type Batcher[K, I comparable, O any] struct {
	// Limit is the most items that one call takes.
	Limit int
	// Call must be safe to repeat. Its result goes to every caller in the batch, and they only read it.
	Call func(ctx context.Context, key K, items []I) (O, error)
	// Blames reports whether an error may be the fault of only some items. The batch is then halved. It may be nil.
	Blames func(error) bool
	// Unsettled reports whether an answer leaves the item's caller waiting, so that it will ask again. Such polls are
	// held back for a moment, to share a call however they are spread in time. It may be nil.
	Unsettled func(item I, out O) bool
	// Scarce reports whether calls are in such short supply that each should wait to be filled. It may be nil.
	Scarce func() bool

	mu      sync.Mutex
	waiting map[K]*queue[I, O] // has a key for as long as its worker runs
	polls   map[K]*polls[I]
}

// queue holds the items that wait for one key's next call.
type queue[I comparable, O any] struct {
	tickets []*Ticket[I, O]
	// hurry says that an item has come which is no poll.
	hurry chan struct{}
}

// Ticket is one item that waits for its call.
type Ticket[I comparable, O any] struct {
	ctx   context.Context
	item  I
	party *Party
	done  chan struct{}
	out   O
	err   error
}

// Do adds an item to the next call, and returns that call's result.
func (c *Batcher[K, I, O]) Do(ctx context.Context, key K, item I) (O, error) {
	return c.Enqueue(ctx, key, item, nil).Await()
}

// Enqueue adds an item to the next call, which waits for the rest of the party if there is one.
func (c *Batcher[K, I, O]) Enqueue(ctx context.Context, key K, item I, party *Party) *Ticket[I, O] {
	r := &Ticket[I, O]{ctx: ctx, item: item, party: party, done: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		c.waiting, c.polls = map[K]*queue[I, O]{}, map[K]*polls[I]{}
	}
	q := c.waiting[key]
	if q == nil {
		q = &queue[I, O]{hurry: make(chan struct{}, 1)}
		c.waiting[key] = q
		go c.work(key, r)
	}
	if q.tickets = append(q.tickets, r); len(q.hurry) == 0 && !c.polls[key].has(item) {
		q.hurry <- struct{}{}
	}
	return r
}

// Await returns the result of the item's call.
func (r *Ticket[I, O]) Await() (O, error) {
	select {
	case <-r.done:
		return r.out, r.err
	case <-r.ctx.Done():
		var none O
		return none, r.ctx.Err()
	}
}

func (c *Batcher[K, I, O]) work(key K, first *Ticket[I, O]) {
	headroom.GrowStack()
	for ; first != nil; first = c.next(key) {
		first.party.await()
		c.awaitPolls(key)
		if c.Scarce != nil && c.Scarce() && !c.full(key) {
			time.Sleep(fillTime)
		}
		c.send(key, c.take(key))
	}
}

// fillTime is how long a call that is scarce waits for more items.
const fillTime = 2 * time.Second

func (c *Batcher[K, I, O]) full(key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.waiting[key].tickets) >= c.Limit
}

func (c *Batcher[K, I, O]) take(key K) []*Ticket[I, O] {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.waiting[key]
	n := min(len(q.tickets), c.Limit)
	batch := q.tickets[:n:n]
	q.tickets = q.tickets[n:]
	return batch
}

// next returns the oldest waiting ticket. When there is none, the key's worker has ended.
func (c *Batcher[K, I, O]) next(key K) *Ticket[I, O] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if q := c.waiting[key]; len(q.tickets) > 0 {
		return q.tickets[0]
	}
	delete(c.waiting, key)
	return nil
}

func (c *Batcher[K, I, O]) send(key K, batch []*Ticket[I, O]) {
	batch = slices.DeleteFunc(batch, func(r *Ticket[I, O]) bool { return r.ctx.Err() != nil })
	if len(batch) == 0 {
		return
	}
	// A caller that gives up may soon lose its lease, so its item must not be sent later. The rest go again without it.
	ctx, cancel := context.WithCancel(context.WithoutCancel(batch[0].ctx))
	defer cancel()
	items := make([]I, 0, len(batch))
	for _, r := range batch {
		defer context.AfterFunc(r.ctx, cancel)()
		if !slices.Contains(items, r.item) {
			items = append(items, r.item)
		}
	}
	out, blamed, err := c.call(ctx, key, items)
	switch {
	case err != nil && ctx.Err() != nil:
		c.send(key, batch)
	case blamed && len(items) > 1:
		c.send(key, batch[:len(batch)/2])
		c.send(key, batch[len(batch)/2:])
	default:
		for _, r := range batch {
			r.out, r.err = out, err
			close(r.done)
		}
	}
}

// call turns a panic into an error, since nobody else can recover one in the worker's goroutine. One item may have
// caused it, so the items are blamed.
func (c *Batcher[K, I, O]) call(ctx context.Context, key K, items []I) (out O, blamed bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("panic", "cause", cause, "stack", string(debug.Stack()))
			blamed, err = true, resource.Permanentf("a fault in muster: %v", cause)
		}
	}()
	sent := time.Now()
	if out, err = c.Call(ctx, key, items); err == nil && c.Unsettled != nil {
		c.notePolls(key, items, out, sent)
	}
	return out, err != nil && c.Blames != nil && c.Blames(err), err
}

// partyPatience is how long a call waits for the rest of a party.
const partyPatience = time.Second

// Party is a set of resources known to be handled side by side, whose writes should make one call.
// A nil party waits for nobody.
type Party struct {
	mu       sync.Mutex
	awaited  map[string]bool
	complete chan struct{}
}

// NewParty returns the party of these ids.
func NewParty(ids []string) *Party {
	p := &Party{awaited: map[string]bool{}, complete: make(chan struct{})}
	for _, id := range ids {
		p.awaited[id] = true
	}
	return p
}

// Arrive says that id has queued its write, or needs none.
func (p *Party) Arrive(id string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.awaited[id] {
		if delete(p.awaited, id); len(p.awaited) == 0 {
			close(p.complete)
		}
	}
}

func (p *Party) await() {
	if p == nil {
		return
	}
	select {
	case <-p.complete:
	case <-time.After(partyPatience):
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.awaited) > 0 {
			clear(p.awaited)
			close(p.complete)
		}
	}
}
