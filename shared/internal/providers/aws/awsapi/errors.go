package awsapi

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"github.com/muster/muster/shared/internal/resource"
)

var (
	deniedCodes        = []string{"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
	badCredentialCodes = []string{
		"AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "UnrecognizedClientException",
	}
	// passingCodes are refusals that end by themselves.
	passingCodes = []string{
		"ConcurrentTagAccess", "DependencyViolation", "ExpiredToken", "ExpiredTokenException", "IncorrectInstanceState",
		"IncorrectState", "InstanceRefreshInProgress", "RequestExpired", "ResourceContention", "ResourceInUse",
		"ScalingActivityInProgress",
	}
)

// Classify sorts an SDK error, and words it as "action: code: message". A refusal that will pass is resource.Failed
// and any other is resource.Permanent. What may have taken effect, such as a 5xx or a lost reply, stays unmarked.
// It returns nil, and errors that are not the SDK's or are sorted already, as they are.
func Classify(err error) error {
	if cause, ok := errors.AsType[*credentialsError](err); ok {
		return cause.sorted()
	}
	call, ok := errors.AsType[*smithy.OperationError](err)
	if _, sorted := errors.AsType[*callError](err); !ok || sorted {
		return err
	}
	if resource.IsPermanent(err) {
		return call.Err
	}
	action := iamAction(call.ServiceID, call.OperationName)
	reply, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		worded := &callError{fmt.Sprintf("%s: %v", action, call.Err), err}
		if _, invalid := errors.AsType[smithy.InvalidParamsError](err); invalid {
			return resource.Permanent(worded)
		}
		name, _ := errors.AsType[*net.DNSError](err)
		if named, ok := errors.AsType[inRegion](err); ok && name != nil && name.IsNotFound {
			worded.text = fmt.Sprintf("the region %s does not exist, or lacks this service: %s", named.region, worded.text)
			return resource.Permanent(worded)
		}
		return worded
	}
	return classifyReply(action, reply, err)
}

func classifyReply(action string, reply smithy.APIError, err error) error {
	said := strings.TrimSuffix(reply.ErrorCode()+": "+reply.ErrorMessage(), ": ")
	worded := &callError{action + ": " + said, err}
	response, answered := errors.AsType[*awshttp.ResponseError](err)
	named, elsewhere := errors.AsType[inRegion](err)
	switch {
	case elsewhere && HasCode(err, badCredentialCodes...):
		// AWS has no code of its own for a region that is not enabled: there it knows none of the account's credentials.
		worded.text = fmt.Sprintf("the region %s is not enabled for the account, or the credentials are wrong: %s",
			named.region, worded.text)
	case HasCode(err, deniedCodes...):
		worded.text = fmt.Sprintf("the permission %s is missing (muster iam prints the policy): %s", action, said)
	case HasCode(err, badCredentialCodes...):
		worded.text = "AWS does not accept the credentials: " + worded.text
	case IsThrottle(err), HasCode(err, passingCodes...):
		return resource.Failed(worded)
	case !answered, response.HTTPStatusCode() >= http.StatusInternalServerError, isRetryable(err),
		response.HTTPStatusCode() == http.StatusRequestTimeout:
		return worded
	}
	return resource.Permanent(worded)
}

// callError is an SDK error in fewer words.
type callError struct {
	text  string
	cause error
}

func (e *callError) Error() string { return e.text }
func (e *callError) Unwrap() error { return e.cause }

// Retried turns a refusal that is usually permanent into one to try again, where the caller knows that it will pass.
func Retried(err error) error { return resource.Failed(errors.New(Classify(err).Error())) }

// HasCode reports whether AWS answered with one of the error codes, before or after classify.
func HasCode(err error, codes ...string) bool {
	reply, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, reply.ErrorCode())
}

// IsThrottle reports whether AWS refused a call for its rate.
func IsThrottle(err error) bool {
	return HasCode(err, "DependencyThrottle") || retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool()
}

// isRetryable is the SDK's own opinion of what the service or the network did.
func isRetryable(err error) bool {
	if once, ok := errors.AsType[noRetry](err); ok {
		err = once.error
	}
	return retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool()
}

// iamAction turns "Auto Scaling" and "DescribeWarmPool" into "autoscaling:DescribeWarmPool".
func iamAction(serviceID, operation string) string {
	service := strings.ToLower(strings.ReplaceAll(strings.TrimSuffix(serviceID, " v2"), " ", ""))
	if service == "lambda" && operation == "Invoke" {
		return "lambda:InvokeFunction"
	}
	return service + ":" + operation
}

// IsValidation reports whether Auto Scaling refused a call with these words. It has one error code for most refusals.
func IsValidation(err error, words string) bool {
	return HasCode(err, "ValidationError") && strings.Contains(err.Error(), words)
}
