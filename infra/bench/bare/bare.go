// Package bare joins an instance with plain SDK calls and no ledger, as a hand-written function would.
// It is what the benchmark holds muster against.
package bare

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
)

// The name of the classic ELB and of the service, and the port that gets the traffic.
const (
	Name = "web"
	Port = 8080
)

// Client holds the SDKs' clients.
type Client struct {
	targetGroup string
	ec2         *ec2.Client
	autoscaling *autoscaling.Client
	elb         *elb.Client
	elbv2       *elbv2.Client
	consul      *api.Client
}

// New takes its settings from the environment. through, if set, carries every request.
func New(ctx context.Context, targetGroup string, through *http.Client) (*Client, error) {
	cfg, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, err
	}
	if through != nil {
		cfg.HTTPClient = through
	}
	consul, err := api.NewClient(&api.Config{HttpClient: through})
	return &Client{
		targetGroup, ec2.NewFromConfig(cfg), autoscaling.NewFromConfig(cfg), elb.NewFromConfig(cfg),
		elbv2.NewFromConfig(cfg), consul,
	}, err
}

// join is one instance's. Its methods are one call each.
type join struct {
	*Client
	Detail struct {
		Instance string `json:"EC2InstanceId"`
		Group    string `json:"AutoScalingGroupName"`
		Hook     string `json:"LifecycleHookName"`
		Token    string `json:"LifecycleActionToken"`
	}
	address string
}

type step func(context.Context) error

// Unchecked makes the five calls that no join can do without.
func (c *Client) Unchecked(ctx context.Context, event []byte) error {
	j := &join{Client: c}
	if err := json.Unmarshal(event, j); err != nil {
		return err
	}
	return inOrder(j.describe, sideBySide(j.addToClassic, j.addToGroup), j.addToConsul, j.complete)(ctx)
}

// LikeMuster makes the calls that a warm muster makes, as many of them at once as muster does.
func (c *Client) LikeMuster(ctx context.Context, event []byte) error {
	j := &join{Client: c}
	if err := json.Unmarshal(event, j); err != nil {
		return err
	}
	return inOrder(
		j.describe, j.heartbeat,
		sideBySide(inOrder(j.readClassic, j.addToClassic, j.readClassic), inOrder(j.readGroup, j.addToGroup, j.readGroup)),
		j.readNode, j.addToConsul, j.readNode, j.readChecks,
		j.complete,
	)(ctx)
}

func inOrder(steps ...step) step {
	return func(ctx context.Context) error {
		for _, s := range steps {
			if err := s(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func sideBySide(steps ...step) step {
	return func(ctx context.Context) error {
		var group errgroup.Group
		for _, s := range steps {
			group.Go(func() error { return s(ctx) })
		}
		return group.Wait()
	}
}

func (j *join) describe(ctx context.Context) error {
	out, err := j.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{j.Detail.Instance}})
	if err != nil {
		return err
	}
	if len(out.Reservations) == 0 {
		return errors.New("no instance " + j.Detail.Instance)
	}
	j.address = *out.Reservations[0].Instances[0].PrivateIpAddress
	return nil
}

func (j *join) heartbeat(ctx context.Context) error {
	_, err := j.autoscaling.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &j.Detail.Group, LifecycleHookName: &j.Detail.Hook, InstanceId: &j.Detail.Instance,
		LifecycleActionToken: &j.Detail.Token,
	})
	return err
}

func (j *join) complete(ctx context.Context) error {
	_, err := j.autoscaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &j.Detail.Group, LifecycleHookName: &j.Detail.Hook, InstanceId: &j.Detail.Instance,
		LifecycleActionToken:  &j.Detail.Token,
		LifecycleActionResult: new("CONTINUE"),
	})
	return err
}

func (j *join) instances() []elbtypes.Instance {
	return []elbtypes.Instance{{InstanceId: &j.Detail.Instance}}
}

func (j *join) readClassic(ctx context.Context) error {
	_, err := j.elb.DescribeInstanceHealth(ctx,
		&elb.DescribeInstanceHealthInput{LoadBalancerName: new(Name), Instances: j.instances()})
	return err
}

func (j *join) addToClassic(ctx context.Context) error {
	_, err := j.elb.RegisterInstancesWithLoadBalancer(ctx,
		&elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: new(Name), Instances: j.instances()})
	return err
}

func (j *join) targets() []elbv2types.TargetDescription {
	return []elbv2types.TargetDescription{{Id: &j.Detail.Instance, Port: new(int32(Port))}}
}

func (j *join) readGroup(ctx context.Context) error {
	_, err := j.elbv2.DescribeTargetHealth(ctx,
		&elbv2.DescribeTargetHealthInput{TargetGroupArn: &j.targetGroup, Targets: j.targets()})
	return err
}

func (j *join) addToGroup(ctx context.Context) error {
	_, err := j.elbv2.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: &j.targetGroup, Targets: j.targets()})
	return err
}

func (j *join) serviceID() string { return Name + "-" + j.Detail.Instance }

func (j *join) node() string { return "muster-" + j.serviceID() }

func consistent(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx)
}

func (j *join) readNode(ctx context.Context) error {
	_, _, err := j.consul.Catalog().NodeServiceList(j.node(), consistent(ctx))
	return err
}

func (j *join) readChecks(ctx context.Context) error {
	_, _, err := j.consul.Health().Node(j.node(), consistent(ctx))
	return err
}

func (j *join) addToConsul(ctx context.Context) error {
	entry := struct {
		Node, Address string
		Service       api.AgentService
	}{j.node(), j.address, api.AgentService{ID: j.serviceID(), Service: Name, Address: j.address, Port: Port}}
	_, err := j.consul.Raw().Write("/v1/catalog/register", entry, nil, new(api.WriteOptions).WithContext(ctx))
	return err
}
