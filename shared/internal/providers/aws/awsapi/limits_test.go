package awsapi_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/smithy-go"

	"github.com/muster/muster/infra/lab/awssim"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/providers/aws/awsapi"
	"github.com/muster/muster/shared/internal/providers/aws/awstest"
	"github.com/muster/muster/shared/internal/resource"
)

const register = "elasticloadbalancing:RegisterTargets"

// limited is a target group with one running instance, behind the real buckets.
type limited struct {
	*awstest.Simulated
	t       *testing.T
	arn, id string
}

func withBuckets(t *testing.T, s *awstest.Simulated) limited {
	l := limited{Simulated: s, t: t, arn: s.AddTargetGroup(awssim.TargetGroup{Name: "web"})}
	l.id, _ = s.Launch(awssim.Instance{})
	s.Probe.Delay(wire.All, 20*time.Millisecond)
	awssim.LimitBalancers(s.Probe)
	return l
}

func (l limited) write(int) {
	in := &elbv2.RegisterTargetsInput{TargetGroupArn: &l.arn, Targets: []elbv2types.TargetDescription{{Id: &l.id}}}
	if _, err := l.Cloud.Home().ELBv2().RegisterTargets(l.t.Context(), in); err != nil {
		l.t.Error(err)
	}
}

func (l limited) read(int) {
	in := &elbv2.DescribeTargetHealthInput{TargetGroupArn: &l.arn}
	if _, err := l.Cloud.Home().ELBv2().DescribeTargetHealth(l.t.Context(), in); err != nil {
		l.t.Error(err)
	}
}

func timed(width, calls int, call func(int)) time.Duration {
	start := time.Now()
	awstest.SideBySide(width, make([]int, calls), call)
	return time.Since(start)
}

func TestBalancerCallsKeepToTheRealBuckets(t *testing.T) {
	awstest.Simulate(t, "a burst is not delayed", func(t *testing.T, s *awstest.Simulated) {
		l := withBuckets(t, s)
		if took := timed(20, 20, l.write) + timed(20, 20, l.read); took != 40*time.Millisecond || s.Probe.Total() != 40 {
			t.Errorf("took %v, with the calls %v", took, s.Probe.Counts())
		}
	})
	awstest.Simulate(t, "writes and reads together", func(t *testing.T, s *awstest.Simulated) {
		l := withBuckets(t, s)
		var writing, reading time.Duration
		var wg sync.WaitGroup
		wg.Go(func() { writing = timed(10, 420, l.write) })
		wg.Go(func() { reading = timed(50, 1620, l.read) })
		wg.Wait()
		// Past the bursts, 400 writes take 100 s at 4 a second, and 2,000 calls take 200 s at 10.
		refused := s.Probe.Total() - 2040
		t.Logf("writes took %v and reads %v, with %d calls refused", writing, reading, refused)
		if writing < 99*time.Second || writing > 110*time.Second ||
			reading < 199*time.Second || reading > 215*time.Second || refused > 100 {
			t.Errorf("made the calls %v", s.Probe.Counts())
		}
	})
	awstest.Simulate(t, "a write overtakes a queue of reads", func(t *testing.T, s *awstest.Simulated) {
		l := withBuckets(t, s)
		var wg sync.WaitGroup
		wg.Go(func() { timed(300, 300, l.read) })
		time.Sleep(time.Second)
		if took := timed(1, 1, l.write); took > 300*time.Millisecond || s.Probe.Count(register) != 1 {
			t.Errorf("the write took %v, with the calls %v", took, s.Probe.Counts())
		}
		wg.Wait()
	})
}

func TestCallsThatHangEndAndLeaveRoomForAHeartbeat(t *testing.T) {
	awstest.Simulate(t, "1,000 at once", func(t *testing.T, s *awstest.Simulated) {
		const complete = "autoscaling:CompleteLifecycleAction"
		id, _ := s.Launch(awssim.Instance{Group: "web"})
		group, hook := new("web"), new("muster-launch")
		s.Probe.Delay(wire.Op(complete), time.Hour)
		client, start := s.Cloud.Home().AutoScaling(), time.Now()
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() {
				_, err := client.CompleteLifecycleAction(t.Context(), &autoscaling.CompleteLifecycleActionInput{
					AutoScalingGroupName: group, LifecycleHookName: hook, InstanceId: &id,
					LifecycleActionResult: new("CONTINUE"),
				})
				err = awsapi.Classify(err)
				if err == nil || err.Error() != complete+": no answer in 30s" ||
					resource.IsPermanent(err) || resource.IsFailed(err) {
					t.Errorf("got %v, want an error that leaves open whether the write happened", err)
				}
			})
		}
		synctest.Wait()
		_, err := client.RecordLifecycleActionHeartbeat(t.Context(), &autoscaling.RecordLifecycleActionHeartbeatInput{
			AutoScalingGroupName: group, LifecycleHookName: hook, InstanceId: &id,
		})
		if open := s.Probe.Count(complete); err != nil || time.Since(start) != 0 || open != 64 {
			t.Errorf("beside %d open calls, the heartbeat took %v: %v", open, time.Since(start), err)
		}
		wg.Wait()
		awstest.Equal(t, "the time to the last error", time.Since(start), 30*time.Second)
	})
}

// role hands out new credentials each time, which are good for an hour by this machine's clock.
type role struct{ fetched int }

func (*role) UsesRefreshLifecycle() bool { return true }

func (r *role) Retrieve(context.Context) (aws.Credentials, error) {
	r.fetched++
	return aws.Credentials{
		AccessKeyID: fmt.Sprint("key", r.fetched), SecretAccessKey: "lab", CanExpire: true, Expires: time.Now().Add(time.Hour),
	}, nil
}

func refuseWith(s *awstest.Simulated, code string, times int) {
	s.Probe.Intercept(wire.All, times, func(w http.ResponseWriter, _ *http.Request, _ wire.Call, _ http.Handler) {
		http.Error(w, "<Response><Errors><Error><Code>"+code+"</Code></Error></Errors></Response>", http.StatusBadRequest)
	})
}

func TestExpiredCredentialsAreFetchedAgainAndFailNothing(t *testing.T) {
	awstest.Simulate(t, "an hour early", func(t *testing.T, s *awstest.Simulated) {
		source := new(role)
		s.Config.Credentials = aws.NewCredentialsCache(source)
		refuseWith(s, "ExpiredToken", 1)
		_, err := s.Cloud.Home().EC2().DescribeInstances(t.Context(), nil)
		awstest.Equal(t, "the call's error", err, nil)
		awstest.Equal(t, "the fetches", source.fetched, 2)
	})
	// The SDK goes on sending old credentials while it cannot renew them. Each protocol has its own word for that.
	for _, code := range []string{"ExpiredToken", "ExpiredTokenException", "RequestExpired"} {
		awstest.Simulate(t, code+" passes", func(t *testing.T, s *awstest.Simulated) {
			refuseWith(s, code, wire.Always)
			_, err := s.Cloud.Home().EC2().DescribeInstances(t.Context(), nil)
			awstest.WantTransient(t, awsapi.Classify(err), code)
		})
	}
}

func TestFailuresToFetchCredentialsAreSorted(t *testing.T) {
	fetching := func(t *testing.T, s *awstest.Simulated, err *error) func() error {
		s.Config.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "lab", SecretAccessKey: "lab"}, *err
		})
		return func() error {
			_, err := s.Cloud.Home().EC2().DescribeInstances(t.Context(), nil)
			return awsapi.Classify(err)
		}
	}
	timeout := &smithy.CanceledError{Err: context.DeadlineExceeded}
	for name, c := range map[string]struct {
		err     error
		passing bool
	}{
		"a timeout":          {timeout, true},
		"a refused dial":     {&net.OpError{Op: "dial", Err: errors.New("no route to host")}, true},
		"a throttle":         {&smithy.GenericAPIError{Code: "Throttling"}, true},
		"no retries left":    {ratelimit.QuotaExceededError{}, true},
		"a refused identity": {&smithy.GenericAPIError{Code: "InvalidIdentityToken"}, false},
		"a missing file":     {os.ErrNotExist, false},
	} {
		awstest.Simulate(t, name, func(t *testing.T, s *awstest.Simulated) {
			err := fetching(t, s, &c.err)()
			if err == nil || resource.IsFailed(err) != c.passing || resource.IsPermanent(err) == c.passing {
				t.Errorf("got %v (permanent: %v)", err, resource.IsPermanent(err))
			}
		})
	}
	silent := fmt.Errorf("no EC2 IMDS role found, %w", timeout)
	awstest.Simulate(t, "a metadata service that has never answered", func(t *testing.T, s *awstest.Simulated) {
		call := fetching(t, s, &silent)
		awstest.WantTransient(t, call(), "does not answer")
		time.Sleep(time.Minute)
		awstest.WantPermanent(t, call(), "no AWS credentials were found")
	})
	awstest.Simulate(t, "a metadata service that has stopped answering", func(t *testing.T, s *awstest.Simulated) {
		var failure error
		call := fetching(t, s, &failure)
		awstest.Equal(t, "the first call's error", call(), nil)
		failure = silent
		time.Sleep(time.Hour)
		awstest.WantTransient(t, call(), "deadline exceeded")
	})
}
