package cleanup

import (
	"context"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/muster/muster/shared/internal/providers/aws/awsapi"
	"github.com/muster/muster/shared/internal/providers/aws/awskind"
	"github.com/muster/muster/shared/internal/resource"
)

const configurationName = "launch_configuration"

// musterVersion matches the names that muster gives its own configurations, which can carry no owner's tag.
var musterVersion = regexp.MustCompile(`-v[1-9][0-9]*-[0-9a-f]{8}$`)

type configurationsSpec struct {
	resource.AWSScope
	State string `json:"state" enum:"present,absent" doc:"absent deletes each match."`
	resource.Waiting
}

func (s *configurationsSpec) wants() wants { return wants{state: wishedState(s.State)} }

func configurations(cloud *awsapi.Cloud) *resource.Kind {
	return define(cloud, description[configurationsSpec]{
		name: configurationName, summary: "Deletes the launch configurations that a `find` matches.",
		FindInfo: resource.FindInfo{
			TellsUse: true,
			Doc: "A configuration is unused while no group or group's instance names it. It has no tags. It skips " +
				"the versions that any deployment of muster has made, which their own rule prunes.",
			Example: "- launch_configuration: {state: absent}\n  find: {unused: true, older_than: 30d}\n",
			Fields:  []resource.Output{{Name: "image_id", Doc: "Its image."}, {Name: "type", Doc: "Its instance type."}},
		},
		open: func(c *awsapi.Clients, s *configurationsSpec) catalog { return configurationCatalog{c, s.wants()} },
		grants: func(g *grants, _ *configurationsSpec) {
			g.add("autoscaling", "DescribeLaunchConfigurations DescribeAutoScalingGroups")
			if g.may(resource.WishAbsent) {
				g.add("autoscaling", "DeleteLaunchConfiguration", "launchConfiguration:*:launchConfigurationName/*")
			}
		},
	})
}

type configurationCatalog struct {
	*awsapi.Clients
	wants
}

// list reads them all, since the API has no filter.
func (c configurationCatalog) list(
	ctx context.Context, _ resource.Filter, token *string, survey *resource.Survey,
) (page []resource.Found, next *string, _ error) {
	in := &autoscaling.DescribeLaunchConfigurationsInput{MaxRecords: new(scalingPageSize), NextToken: token}
	out, err := c.AutoScaling().DescribeLaunchConfigurations(ctx, in)
	if err != nil {
		return nil, nil, err
	}
	uses, err := usersOf(c.Clients).of(ctx, survey, byGroups)
	for _, configuration := range out.LaunchConfigurations {
		page = append(page, c.found(configuration, uses))
	}
	return page, out.NextToken, err
}

func (c configurationCatalog) get(ctx context.Context, name string) (*astypes.LaunchConfiguration, error) {
	in := &autoscaling.DescribeLaunchConfigurationsInput{LaunchConfigurationNames: []string{name}}
	out, err := c.AutoScaling().DescribeLaunchConfigurations(ctx, in)
	return only(func() []astypes.LaunchConfiguration { return out.LaunchConfigurations }, err)
}

func (c configurationCatalog) found(l astypes.LaunchConfiguration, uses uses) resource.Found {
	name := aws.ToString(l.LaunchConfigurationName)
	return resource.Found{
		Ref: awskind.NamedRef(configurationName, name), ID: name, Name: name, State: "available",
		Created: aws.ToTime(l.CreatedTime), InUse: uses[name],
		Fields: resource.Fields{"image_id": aws.ToString(l.ImageId), "type": aws.ToString(l.InstanceType)},
		Skip:   when(musterVersion.MatchString(name), "it is a version that muster made"),
	}
}

func (c configurationCatalog) read(ctx context.Context, name string, survey *resource.Survey) (*resource.Found, error) {
	uses, err := usersOf(c.Clients).of(ctx, survey, byGroups)
	if err != nil {
		return nil, err
	}
	configuration, err := c.get(ctx, name)
	if configuration == nil {
		return nil, err
	}
	return new(c.found(*configuration, uses)), nil
}

func (c configurationCatalog) desire(name string) resource.Desired {
	remove := resource.Step{Name: "delete", Run: func(ctx context.Context, _ string, _ resource.Memo) error {
		in := &autoscaling.DeleteLaunchConfigurationInput{LaunchConfigurationName: &name}
		if _, err := c.AutoScaling().DeleteLaunchConfiguration(ctx, in); !awsapi.IsValidation(err, "not found") {
			return awsapi.Classify(err)
		}
		return nil
	}}
	return resource.Desired{Observe: func(ctx context.Context, _ resource.Memo) (resource.Observation, error) {
		configuration, err := c.get(ctx, name)
		if configuration == nil {
			return standing(resource.Absent, ""), err
		}
		seen := standing(resource.Ready, "")
		if c.deletes() {
			seen.Plan = func(resource.Change) ([]resource.Step, error) { return []resource.Step{remove}, nil }
		}
		return seen, nil
	}}
}
