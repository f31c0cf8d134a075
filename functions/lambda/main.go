// Command lambda is muster on AWS Lambda. Build it as bootstrap, with the tags function and lambda.norpc.
// Its rules file is MUSTER_CONFIG, or else muster.yaml beside it.
package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambdacontext"

	"github.com/muster/muster/functions/internal/awslambda"
	"github.com/muster/muster/functions/internal/logs"
	"github.com/muster/muster/internal/startup"
	"github.com/muster/muster/shared/muster"
)

func main() {
	startup.PutOffCollection()
	log, setRequestID := logs.Lambda(os.Stderr)
	root := cmp.Or(os.Getenv("LAMBDA_TASK_ROOT"), filepath.Dir(os.Args[0]))
	file := cmp.Or(os.Getenv("MUSTER_CONFIG"), filepath.Join(root, "muster.yaml"))
	function, err := awslambda.New(muster.Options{File: file, Logger: log})
	if err != nil {
		log.Error("cannot start", "error", err)
		os.Exit(2)
	}
	lambda.Start(handler{function, setRequestID})
}

// handler is a lambda.Handler, which gets the payload unparsed.
type handler struct {
	function     *awslambda.Function
	setRequestID func(string)
}

func (h handler) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	if invocation, ok := lambdacontext.FromContext(ctx); ok {
		h.setRequestID(invocation.AwsRequestID)
	}
	return h.function.Invoke(ctx, payload)
}
