// Package muster is the one door to muster's core. Every runtime opens a [Core], decodes what it is sent into events,
// hands them over, and maps the results to its reply.
package muster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/events"
	"github.com/muster/muster/shared/internal/awsconfig"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/headroom"
	"github.com/muster/muster/shared/internal/ledger"
	"github.com/muster/muster/shared/internal/ledger/scheme"
	"github.com/muster/muster/shared/internal/providers/aws"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/rules"
	"github.com/muster/muster/shared/internal/secrets"
	"github.com/muster/muster/shared/internal/worker"
)

// Options are the settings of a Core. The zero value serves muster.yaml.
type Options struct {
	// File is the rules file: by default MUSTER_CONFIG, or else muster.yaml.
	File string
	// Rules, unless it is nil, is the text of the rules file. File then only names it in errors, and says where its
	// includes and relative paths start.
	Rules []byte
	// Name is the deployment's name: by default MUSTER_NAME, or else the file's.
	Name string
	// Ledger is the ledger's URL: by default MUSTER_LEDGER, or else the file's.
	Ledger string
	// VarFile is a YAML map of vars that override the file's: by default MUSTER_VAR_FILE, or else muster.vars if that
	// lies beside the rules file.
	VarFile string
	// Vars override the var file's and the rules file's.
	Vars map[string]string
	// DryRun plans, and writes nothing anywhere. MUSTER_DRY_RUN turns it on too.
	DryRun bool
	// Function says that this machine's disk does not last, so that an SQLite ledger is refused.
	Function bool
	// Logger defaults to slog's.
	Logger *slog.Logger
	// Transport wraps the transport of every HTTP client, for tracing or for tests.
	Transport func(http.RoundTripper) http.RoundTripper
	// OnResult hears the result of every delivery, pass and sweep, from many goroutines.
	OnResult func(Result)
}

// Core is a deployment: its rules, its ledger and its providers. It is safe for concurrent use.
type Core struct {
	dispatcher *worker.Worker
	file       *rules.File
	auth       rules.Auth
	known      rules.Options
	ledger     scheme.Address
	store      ledger.Store
	secrets    *secrets.Reader
}

// Open loads the rules file, and reports everything that is wrong with it. It reaches no service and writes no file:
// the ledger and the clients are made on first use.
func Open(opts Options) (*Core, error) { return open(opts, nil) }

// open makes do with a part of a broken rules file if fileError is set, and then stores the file's problems there.
func open(opts Options, fileError *error) (*Core, error) {
	headroom.GrowHeap()
	dryRun, err := strconv.ParseBool(cmp.Or(os.Getenv("MUSTER_DRY_RUN"), "0"))
	if err != nil {
		return nil, fmt.Errorf("MUSTER_DRY_RUN is %q; want 1 or 0", os.Getenv("MUSTER_DRY_RUN"))
	}
	opts.DryRun = opts.DryRun || dryRun
	opts.File = cmp.Or(opts.File, os.Getenv("MUSTER_CONFIG"), "muster.yaml")
	if opts.Transport == nil {
		opts.Transport = func(next http.RoundTripper) http.RoundTripper { return next }
	}

	c := new(Core)
	load := awsconfig.New(opts.Transport)
	beside := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(filepath.Dir(opts.File), path)
	}
	c.secrets = &secrets.Reader{Path: beside, Parameter: aws.ParameterReader(load), Now: time.Now}
	known := catalog(resource.Env{
		Owner: func() string { return c.file.Name }, Now: time.Now, Transport: opts.Transport, Secret: c.secrets.Read,
		Path:     beside,
		Accounts: func() resource.AWSAccounts { return c.file.Accounts },
	}, load)
	known.Text, known.Name = opts.Rules, cmp.Or(opts.Name, os.Getenv("MUSTER_NAME"))
	known.Vars, known.VarFile = opts.Vars, opts.varFile()
	c.known = known
	if c.file, err = rules.Load(opts.File, known); err != nil && fileError != nil {
		ledgerGiven := cmp.Or(opts.Ledger, os.Getenv("MUSTER_LEDGER")) != ""
		c.file, *fileError = rules.LoadPartial(opts.File, known, ledgerGiven), err
	}
	leftOut := standIns(known)
	if c.file == nil {
		return nil, explainLeftOut(err, leftOut)
	}
	if c.auth, err = chooseAuth(c.file.Auth); err != nil {
		return nil, err
	}
	if c.ledger, err = ledgerAddress(c.file.Ledger, beside, opts); err != nil {
		return nil, err
	}
	c.store = c.ledger.Open(scheme.Env{AWS: load, Transport: opts.Transport, ReadOnly: opts.DryRun})
	c.dispatcher = worker.New(dispatch.Config{
		File: c.file, Store: c.store, StoreWidth: c.ledger.Width,
		Kinds: slices.Concat(known.Kinds, leftOut), Sources: known.Sources,
		Now: time.Now, Log: cmp.Or(opts.Logger, slog.Default()), DryRun: opts.DryRun, OnResult: opts.OnResult,
	})
	return c, nil
}

// varFile returns the path of the var file, or "".
func (o Options) varFile() string {
	if named := cmp.Or(o.VarFile, os.Getenv("MUSTER_VAR_FILE")); named != "" || o.Rules != nil {
		return named
	}
	bundled := filepath.Join(filepath.Dir(o.File), rules.VarFileName)
	if _, err := os.Lstat(bundled); err != nil {
		return ""
	}
	return bundled
}

// Close closes the ledger.
func (c *Core) Close() error { return c.store.Close() }

// DryRun reports whether the Core only plans.
func (c *Core) DryRun() bool { return c.dispatcher.DryRun }

// Handle stores the events, works on them side by side, and returns a result for each, in order.
// An event may be acknowledged unless its result has an Err. A tick runs a sweep.
func (c *Core) Handle(ctx context.Context, all []events.Event, follow Follow) []Result {
	return c.dispatcher.Handle(ctx, all, follow)
}

// RunRule runs one rule by hand. data is JSON, or empty.
func (c *Core) RunRule(ctx context.Context, name string, data []byte, follow Follow) (Result, error) {
	return c.dispatcher.RunRule(ctx, name, data, follow)
}

// Reject records as failed a message that can never work, so that it can be acknowledged without being lost from sight.
func (c *Core) Reject(ctx context.Context, event events.Event, cause error) Result {
	return c.dispatcher.Reject(ctx, event, cause)
}

// Sweep runs one sweep now, resync included. Its result sums up the events that it resumed or raised.
func (c *Core) Sweep(ctx context.Context, follow Follow) Result {
	return c.dispatcher.Sweep(ctx, follow)
}

// Serve resumes events as they come due, those that Handle leaves pending too, and sweeps every minute.
// When ctx ends it stores where each pass stands, and returns. It reserves 32 MiB of heap, to collect garbage less often.
func (c *Core) Serve(ctx context.Context) {
	headroom.GrowHeapToServe()
	c.dispatcher.Serve(ctx)
}

// Health returns an error when Serve runs and is stuck: none of its sweeps has read the ledger for some minutes.
func (c *Core) Health() error { return c.dispatcher.Health() }
