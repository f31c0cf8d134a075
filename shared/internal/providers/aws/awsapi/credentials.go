package awsapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/smithy-go"

	"github.com/muster/muster/shared/internal/resource"
)

const (
	// roleTimeout ends a try to assume a role. Every call in that account waits for it.
	roleTimeout = 10 * time.Second
	// renewBefore keeps a call from being signed with credentials that expire on its way.
	renewBefore = time.Minute
	// metadataPatience is how long a process that has never had credentials waits for a silent instance metadata
	// service. After that it is taken to be no EC2 instance at all, such as a laptop.
	metadataPatience = time.Minute
)

// ownCredentials sorts the errors of the SDK's chain of credentials.
type ownCredentials struct {
	aws.CredentialsProvider

	mu       sync.Mutex
	firstTry time.Time
	worked   bool
}

func (c *ownCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := c.CredentialsProvider.Retrieve(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.firstTry.IsZero() {
		c.firstTry = time.Now()
	}
	if c.worked = c.worked || err == nil; err == nil || ctx.Err() != nil {
		return credentials, err
	}
	// The instance's role is the last link of the chain, so it is tried only when nothing else is set.
	if c.worked || !strings.Contains(err.Error(), "no EC2 IMDS role found") {
		return credentials, &credentialsError{"get AWS credentials: " + err.Error(), mayPass(err)}
	}
	const none = "no AWS credentials were found: set AWS_PROFILE or AWS_ACCESS_KEY_ID, or run with a role"
	if (timedOut(err) || isBusy(err)) && time.Since(c.firstTry) < metadataPatience {
		return credentials, &credentialsError{none + " (the instance metadata service does not answer)", true}
	}
	return credentials, &credentialsError{none, false}
}

// InvalidateCredentials lets the SDK drop credentials that AWS calls expired, before this machine's clock does.
func (c *ownCredentials) InvalidateCredentials(rejected aws.Credentials) {
	if cache, ok := c.CredentialsProvider.(*aws.CredentialsCache); ok {
		cache.InvalidateCredentials(rejected)
	}
}

// assume returns the credentials of a listed account's role. They are good in every region.
func (cl *Cloud) assume(id string) aws.CredentialsProvider {
	account, _ := cl.accounts().Find(id)
	role := stscreds.NewAssumeRoleProvider(cl.home.STS(), account.RoleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName = "muster"
		if account.ExternalID != "" {
			o.ExternalID = new(string(account.ExternalID))
		}
	})
	retrieve := func(ctx context.Context) (aws.Credentials, error) {
		ctx, cancel := context.WithTimeout(ctx, roleTimeout)
		defer cancel()
		credentials, err := role.Retrieve(ctx)
		if err == nil {
			return credentials, nil
		}
		sorted := Classify(err)
		cause := sorted.Error()
		if reply, ok := errors.AsType[smithy.APIError](err); ok && HasCode(err, deniedCodes...) {
			cause = fmt.Sprintf("%s: %s (check its trust policy, its external_id, and that muster may call sts:AssumeRole)",
				reply.ErrorCode(), reply.ErrorMessage())
		}
		text := fmt.Sprintf("cannot assume the role %s of the account %s: %s", account.RoleARN, account.Name, cause)
		return credentials, &credentialsError{text, !resource.IsPermanent(sorted)}
	}
	return aws.NewCredentialsCache(aws.CredentialsProviderFunc(retrieve), func(o *aws.CredentialsCacheOptions) {
		o.ExpiryWindow = renewBefore
	})
}

// mayPass reports whether a failure to fetch credentials is the network's or the service's, and not the settings'.
func mayPass(err error) bool {
	_, unreachable := errors.AsType[*net.OpError](err)
	_, retried := errors.AsType[*retry.MaxAttemptsError](err)
	_, outOfRetries := errors.AsType[ratelimit.QuotaExceededError](err)
	return unreachable || retried || outOfRetries || timedOut(err) || isBusy(err) || isRetryable(err)
}

func timedOut(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &timeout) && timeout.Timeout()
}

func isBusy(err error) bool {
	var reply interface{ HTTPStatusCode() int }
	return errors.As(err, &reply) &&
		(reply.HTTPStatusCode() == http.StatusTooManyRequests || reply.HTTPStatusCode() >= http.StatusInternalServerError)
}

// credentialsError tells a failure to get credentials from a failure of the call that needed them.
// It hides its cause from the SDK, which would otherwise walk the whole chain again for each retry.
type credentialsError struct {
	text    string
	passing bool
}

func (e *credentialsError) Error() string      { return e.text }
func (*credentialsError) RetryableError() bool { return false }

// sorted says that the call had no effect, since it was never sent.
func (e *credentialsError) sorted() error {
	if e.passing {
		return resource.Failed(e)
	}
	return resource.Permanent(e)
}
