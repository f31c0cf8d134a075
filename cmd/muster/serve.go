package main

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/muster/muster/functions"
	"github.com/muster/muster/shared/muster"
)

func (a *app) serveCommand() *cobra.Command {
	var opts functions.ServerOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Take events over HTTP and from SQS, and sweep every minute",
		Long: `Serve answers POST /events, POST /webhooks/NAME, GET /healthz and GET /metrics. It resumes waiting events
as they come due, sweeps every minute, and logs JSON to standard error.

It listens beyond loopback only once MUSTER_TOKEN, MUSTER_EVENTS_AUTH or events.auth in the rules file says who
may post events. On SIGTERM it answers what it has taken, stores where each event stands, and exits.`,
		Example: `  muster serve
  MUSTER_TOKEN=$(cat token) muster serve --listen :8080
  muster serve --sqs https://sqs.us-east-1.amazonaws.com/123456789012/muster`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.Concurrency < 1 {
				return badInput(fmt.Errorf("--concurrency is %d; want 1 or more", opts.Concurrency))
			}
			level := slog.LevelInfo
			if a.verbose {
				level = slog.LevelDebug
			}
			log := slog.New(slog.NewJSONHandler(a.err.stream, &slog.HandlerOptions{Level: level}))
			opts.Core = muster.Options{File: a.file, VarFile: a.varFile, Vars: a.vars, Logger: log}
			server, err := functions.NewServer(opts)
			if err != nil {
				return badInput(err)
			}
			return server.Run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Listen, "listen", functions.DefaultListen, "the address, as `HOST:PORT`; port 0 picks a free one")
	flags.StringVar(&opts.SQS, "sqs", "", "also poll the SQS queue at this `URL`")
	flags.IntVar(&opts.Concurrency, "concurrency", functions.DefaultConcurrency,
		"work on at most `N` requests at once, and N messages")
	for _, name := range []string{"listen", "sqs", "concurrency"} {
		completeFlag(cmd, name, cobra.NoFileCompletions)
	}
	return cmd
}
