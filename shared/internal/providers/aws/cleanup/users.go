package cleanup

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/shared/internal/contain"
	"github.com/muster/muster/shared/internal/providers/aws/awsapi"
	"github.com/muster/muster/shared/internal/resource"
)

// EC2 lets an image go while instances and templates use it, and a snapshot while templates do. So muster reads the users.

// uses maps the id of an image or a snapshot, or the name of a launch configuration, to one thing that uses it.
type uses map[string]string

// user is a sort of resource that can use another.
type user string

const (
	byInstances      user = "instances"
	byImages         user = "images"
	byTemplates      user = "launch templates"
	byConfigurations user = "launch configurations"
	byGroups         user = "groups"
)

// users reads who uses what in one account and region. Second looks that come together share a read, and none of
// them gets a read that began before it asked.
type users struct {
	*awsapi.Clients
	fresh awsapi.Batcher[user, struct{}, uses]
}

func usersOf(c *awsapi.Clients) *users {
	return awsapi.Shared(c, func(c *awsapi.Clients) *users {
		u := &users{Clients: c}
		u.fresh.Limit, u.fresh.Call = int(pageSize), u.readAll
		return u
	})
}

// of returns the uses that the sorts of user make.
func (u *users) of(ctx context.Context, survey *resource.Survey, sorts ...user) (uses, error) {
	return resource.Once(survey, u.Place(fmt.Sprint("uses by ", sorts)), func() (uses, error) {
		all := uses{}
		for _, sort := range sorts {
			some, err := u.fresh.Do(ctx, sort, struct{}{})
			if err != nil {
				return nil, fmt.Errorf("read what %s use: %w", sort, awsapi.Classify(err))
			}
			maps.Copy(all, some)
		}
		delete(all, "")
		return all, nil
	})
}

func (u *users) readAll(ctx context.Context, sort user, _ []struct{}) (uses, error) {
	found := uses{}
	read := map[user]func(context.Context, uses) error{
		byInstances: u.readInstances, byImages: u.readImages, byTemplates: u.readTemplates,
		byConfigurations: u.readConfigurations, byGroups: u.readGroups,
	}
	return found, read[sort](ctx, found)
}

// eachPage visits the pages one by one, and keeps none.
func eachPage[Page, Options any](ctx context.Context, pages awsapi.Pager[Page, Options], visit func(Page)) error {
	_, err := awsapi.AllPages(ctx, pages, func(page Page) []struct{} { visit(page); return nil })
	return err
}

func (u *users) readInstances(ctx context.Context, found uses) error {
	in := &ec2.DescribeInstancesInput{MaxResults: new(pageSize), Filters: []ec2types.Filter{liveInstances}}
	return eachPage(ctx, ec2.NewDescribeInstancesPaginator(u.EC2(), in), func(page *ec2.DescribeInstancesOutput) {
		for _, instance := range instancesIn(page) {
			found[aws.ToString(instance.ImageId)] = "the instance " + aws.ToString(instance.InstanceId) + " uses it"
		}
	})
}

func (u *users) readImages(ctx context.Context, found uses) error {
	return eachPage(ctx, ec2.NewDescribeImagesPaginator(u.EC2(), ownImages()), func(page *ec2.DescribeImagesOutput) {
		for _, image := range page.Images {
			for _, snapshot := range snapshotsOf(image) {
				found[snapshot] = "the image " + aws.ToString(image.ImageId) + " uses it"
			}
		}
	})
}

// readTemplates reads every version, since a group or a rollback may name any.
func (u *users) readTemplates(ctx context.Context, found uses) error {
	pages := ec2.NewDescribeLaunchTemplatesPaginator(u.EC2(), &ec2.DescribeLaunchTemplatesInput{
		MaxResults: new(int32(200)),
	})
	templates, err := awsapi.AllPages(ctx, pages, func(page *ec2.DescribeLaunchTemplatesOutput) []ec2types.LaunchTemplate {
		return page.LaunchTemplates
	})
	if err != nil {
		return err
	}
	each := make([]uses, len(templates))
	group, ctx := contain.NewGroupWithContext(ctx, 8)
	for i, template := range templates {
		each[i] = uses{}
		group.Go(func() error { return u.readVersions(ctx, template, each[i]) })
	}
	err = group.Wait()
	for _, some := range each {
		maps.Copy(found, some)
	}
	return err
}

func (u *users) readVersions(ctx context.Context, template ec2types.LaunchTemplate, found uses) error {
	in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: template.LaunchTemplateId, MaxResults: new(int32(200))}
	pages := ec2.NewDescribeLaunchTemplateVersionsPaginator(u.EC2(), in)
	versions, err := awsapi.AllPages(ctx, pages,
		func(page *ec2.DescribeLaunchTemplateVersionsOutput) []ec2types.LaunchTemplateVersion {
			return page.LaunchTemplateVersions
		})
	if awsapi.HasCode(err, "InvalidLaunchTemplateId.NotFound") {
		return nil
	}
	resolved := map[string]bool{}
	for _, version := range versions {
		data, number := version.LaunchTemplateData, strconv.FormatInt(aws.ToInt64(version.VersionNumber), 10)
		if data == nil {
			continue
		}
		use := "version " + number + " of the launch template " + aws.ToString(template.LaunchTemplateName) + " uses it"
		image := aws.ToString(data.ImageId)
		// AWS's own parameters name no image of this account.
		if parameter, ok := strings.CutPrefix(image, "resolve:ssm:"); ok && !strings.HasPrefix(parameter, "/aws/") &&
			!resolved[parameter] {
			resolved[parameter] = true
			if image, err = u.resolveImage(ctx, template, number); err != nil {
				return fmt.Errorf("the launch template %s takes its image from %s, on which muster needs "+
					"ssm:GetParameters: %w",
					aws.ToString(template.LaunchTemplateName), parameter, err)
			}
		}
		found[image] = use
		for _, device := range data.BlockDeviceMappings {
			if device.Ebs != nil {
				found[aws.ToString(device.Ebs.SnapshotId)] = use
			}
		}
	}
	return err
}

func (u *users) resolveImage(ctx context.Context, template ec2types.LaunchTemplate, number string) (string, error) {
	out, err := u.EC2().DescribeLaunchTemplateVersions(ctx, &ec2.DescribeLaunchTemplateVersionsInput{
		LaunchTemplateId: template.LaunchTemplateId, Versions: []string{number}, ResolveAlias: new(true),
	})
	if err != nil || len(out.LaunchTemplateVersions) == 0 || out.LaunchTemplateVersions[0].LaunchTemplateData == nil {
		return "", awsapi.Classify(err)
	}
	return aws.ToString(out.LaunchTemplateVersions[0].LaunchTemplateData.ImageId), nil
}

func (u *users) readConfigurations(ctx context.Context, found uses) error {
	in := &autoscaling.DescribeLaunchConfigurationsInput{MaxRecords: new(scalingPageSize)}
	pages := autoscaling.NewDescribeLaunchConfigurationsPaginator(u.AutoScaling(), in)
	return eachPage(ctx, pages, func(page *autoscaling.DescribeLaunchConfigurationsOutput) {
		for _, configuration := range page.LaunchConfigurations {
			use := "the launch configuration " + aws.ToString(configuration.LaunchConfigurationName) + " uses it"
			found[aws.ToString(configuration.ImageId)] = use
			for _, device := range configuration.BlockDeviceMappings {
				if device.Ebs != nil {
					found[aws.ToString(device.Ebs.SnapshotId)] = use
				}
			}
		}
	})
}

func (u *users) readGroups(ctx context.Context, found uses) error {
	in := &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: new(scalingPageSize)}
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(u.AutoScaling(), in)
	return eachPage(ctx, pages, func(page *autoscaling.DescribeAutoScalingGroupsOutput) {
		for _, group := range page.AutoScalingGroups {
			use := "the group " + aws.ToString(group.AutoScalingGroupName) + " uses it"
			found[aws.ToString(group.LaunchConfigurationName)] = use
			for _, instance := range group.Instances {
				found[aws.ToString(instance.LaunchConfigurationName)] = use
			}
		}
	})
}

// launchSourceGrants allows the reads of byTemplates and byConfigurations.
func (g *grants) launchSourceGrants() {
	g.add("ec2", "DescribeLaunchTemplates DescribeLaunchTemplateVersions")
	g.add("autoscaling", "DescribeLaunchConfigurations")
}
