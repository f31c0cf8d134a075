package scale

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/shared/internal/providers/aws/awsapi"
	"github.com/muster/muster/shared/internal/providers/aws/awskind"
	"github.com/muster/muster/shared/internal/resource"
)

const (
	launchTemplateKind   = "launch_template"
	templateNameNotFound = "InvalidLaunchTemplateName.NotFoundException"
	templateIDNotFound   = "InvalidLaunchTemplateId.NotFound"
	versionsPerCall      = 200
)

type launchTemplateSpec struct {
	Name string `json:"name" muster:"id,required" alias:"template_name" min:"3" max:"128" pattern:"^[A-Za-z0-9()./_-]*$" doc:"The template's name."`
	launchSpec
	Tags  awskind.Tags `json:"tags"  doc:"Tags of the template itself. Those that others set are kept."`
	State string       `json:"state" enum:"present,absent" default:"present" doc:"Whether it exists. absent deletes every version."`
	resource.Waiting
	resource.AWSScope
}

func (s *launchTemplateSpec) Validate() []resource.Problem {
	return append(s.launchSpec.Validate(), s.Tags.Problems()...)
}

type launchTemplateFields struct {
	launchContent
	Tags awskind.Tags `json:"tags,omitempty"`
}

// launchTemplate is one template, which need not exist. Its current version is its default one.
type launchTemplate struct {
	*provider
	name string
}

func defineLaunchTemplate(c *awsapi.Clients) resource.Definition[launchTemplateSpec] {
	p := newProvider(c)
	return resource.Definition[launchTemplateSpec]{
		Info: resource.Info{
			Name: launchTemplateKind, Provider: awsapi.Provider, Origin: "ec2_launch_template",
			OwnerPath: awskind.OwnerTag, Versioned: true,
			Doc: "Keeps a launch template, with a new version for each change.\n\n" +
				"The version with the item's content becomes the default: an earlier one if there is one, and " +
				"otherwise a new one, " +
				"which inherits what the item does not set. " +
				"Versions that a group, its instances or its instance refresh use are kept, and so are the three " +
				"newest of the others. " +
				"Users other than Auto Scaling groups are not looked for. " +
				"Deletion waits until no group uses the template.\n\n" +
				"The fields are those of `launch_configuration`, so `user_data` is plain text where " +
				"`ec2_launch_template` takes base64.",
			Example: "- launch_template:\n    name: web\n    vpc: prod\n    image_filter: {name: web-*}\n" +
				"    instance_type: m5.large\n" +
				"    security_groups: [web]\n    metadata_options: {http_tokens: required}\n",
			Outputs: []resource.Output{
				{Name: "name", Doc: "The template's name."},
				{Name: "id", Doc: "Its id."},
				{Name: "version", Doc: "The number of its default version."},
				{Name: "image_id", Doc: "That version's image."},
			},
		},
		Resolve: func(ctx context.Context, spec *launchTemplateSpec, _ resource.Request) (resource.Resolution, error) {
			content, err := p.resolveLaunch(ctx, &spec.launchSpec)
			if err != nil {
				return resource.Resolution{}, err
			}
			desired := launchDesired(awskind.NamedRef(launchTemplateKind, spec.Name), launchTemplate{p, spec.Name}.observe)
			return awskind.ResolveTo(desired, launchTemplateFields{content, spec.Tags})
		},
		Recall: awskind.RecallNamed(func(name string) resource.Observer { return launchTemplate{p, name}.observe }),
		Permissions: func(spec *launchTemplateSpec, use resource.Usage) resource.Permissions {
			// A template's ARN holds its id, which is not known in advance.
			return launchPermissions(&spec.launchSpec, use,
				awskind.Grant("ec2", "DescribeLaunchTemplates DescribeLaunchTemplateVersions DescribeTags"),
				awskind.Grant("autoscaling", "DescribeInstanceRefreshes"),
				awskind.Grant("ec2", `CreateLaunchTemplate CreateLaunchTemplateVersion ModifyLaunchTemplate
					DeleteLaunchTemplate DeleteLaunchTemplateVersions CreateTags DeleteTags`, "launch-template/*"))
		},
		Diagnose: func(ctx context.Context, spec *launchTemplateSpec, use resource.Usage) []resource.Finding {
			return p.diagnoseLaunch(ctx, &spec.launchSpec, use)
		},
	}
}

// findTemplate looks a template up by id, or else by name.
func (p *provider) findTemplate(ctx context.Context, id, name string) (ec2types.LaunchTemplate, error) {
	in := &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: []string{name}}
	if id != "" {
		in = &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{id}}
	}
	out, err := p.EC2().DescribeLaunchTemplates(ctx, in)
	switch {
	case awsapi.HasCode(err, templateNameNotFound, templateIDNotFound), err == nil && len(out.LaunchTemplates) == 0:
		return ec2types.LaunchTemplate{}, resource.Missingf("there is no launch template %q", cmp.Or(id, name))
	case err != nil:
		return ec2types.LaunchTemplate{}, awsapi.Classify(err)
	}
	return out.LaunchTemplates[0], nil
}

// liveTemplate is a template that exists.
type liveTemplate struct {
	launchTemplate
	id string
	// versions are sorted, oldest first.
	versions []ec2types.LaunchTemplateVersion
	current  ec2types.LaunchTemplateVersion
	tags     awskind.Tags
}

func (t launchTemplate) observe(ctx context.Context, _ resource.Memo) (resource.Observation, error) {
	described, err := t.findTemplate(ctx, "", t.name)
	if resource.IsMissing(err) {
		return awskind.AbsentUntil(t.create), nil
	}
	if err != nil {
		return resource.Observation{}, err
	}
	live := &liveTemplate{launchTemplate: t, id: aws.ToString(described.LaunchTemplateId)}
	if err := live.read(ctx); err != nil {
		return resource.Observation{}, err
	}
	// A group that names the template goes by this read, and would stay on the old version while it lags.
	if aws.ToInt64(described.DefaultVersionNumber) != aws.ToInt64(live.current.VersionNumber) {
		return resource.Observation{}, fmt.Errorf("reads disagree on the default version of %s", live.id)
	}
	content := contentOfTemplate(live.current.LaunchTemplateData)
	fields, err := resource.ToFields(launchTemplateFields{content, live.tags})
	return resource.Observation{
		Status: resource.Ready, Fields: fields,
		// The list of tags can lag behind a creation, which the template's own copy cannot.
		Owner: string(awskind.TagsFromEC2(described.Tags)[resource.OwnerKey]),
		Outputs: resource.Fields{
			"name": t.name, "id": live.id, "version": aws.ToInt64(live.current.VersionNumber), "image_id": content.ImageID,
		},
		Plan:  awskind.PlanTyped(live.remove, live.update),
		Prune: live.prune,
	}, err
}

func (t *liveTemplate) read(ctx context.Context) (err error) {
	pages := ec2.NewDescribeLaunchTemplateVersionsPaginator(t.EC2(),
		&ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: &t.id, MaxResults: new(int32(versionsPerCall))})
	t.versions, err = awsapi.AllPages(ctx, pages,
		func(page *ec2.DescribeLaunchTemplateVersionsOutput) []ec2types.LaunchTemplateVersion {
			return page.LaunchTemplateVersions
		})
	if err != nil && !awsapi.HasCode(err, templateIDNotFound) {
		return err
	}
	slices.SortFunc(t.versions, func(a, b ec2types.LaunchTemplateVersion) int {
		return cmp.Compare(aws.ToInt64(a.VersionNumber), aws.ToInt64(b.VersionNumber))
	})
	i := slices.IndexFunc(t.versions, func(v ec2types.LaunchTemplateVersion) bool { return aws.ToBool(v.DefaultVersion) })
	if i < 0 {
		return fmt.Errorf("no read shows the default version of %s yet", t.id)
	}
	t.current = t.versions[i]

	tagPages := ec2.NewDescribeTagsPaginator(t.EC2(), &ec2.DescribeTagsInput{
		Filters: []ec2types.Filter{awsapi.Exactly("resource-id", t.id)},
	})
	tags, err := awsapi.AllPages(ctx, tagPages, func(page *ec2.DescribeTagsOutput) (tags []ec2types.Tag) {
		for _, tag := range page.Tags {
			tags = append(tags, ec2types.Tag{Key: tag.Key, Value: tag.Value})
		}
		return tags
	})
	t.tags = awskind.TagsFromEC2(tags)
	return err
}

func (t launchTemplate) create(target launchTemplateFields) ([]resource.Step, error) {
	data, err := target.forTemplate(nil)
	step := resource.Step{Name: "create", Run: func(ctx context.Context, token string, _ resource.Memo) error {
		_, err := t.EC2().CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
			LaunchTemplateName: &t.name, LaunchTemplateData: data, ClientToken: &token,
			TagSpecifications: target.Tags.AtCreation(ec2types.ResourceTypeLaunchTemplate),
		})
		if awsapi.HasCode(err, "InvalidLaunchTemplateName.AlreadyExistsException") {
			return awsapi.Retried(err)
		}
		return awsapi.Classify(err)
	}}
	return []resource.Step{t.Newborns.Noting(awskind.NamedRef(launchTemplateKind, t.name), step)}, cmp.Or(err,
		target.requireWhole())
}

func (t *liveTemplate) update(target launchTemplateFields) ([]resource.Step, error) {
	steps := awskind.EC2TagSteps(t.Clients, t.id, t.tags, target.Tags, templateIDNotFound)
	wanted := target.canonical()
	if wanted == contentOfTemplate(t.current.LaunchTemplateData).canonical() {
		return steps, nil
	}
	for _, v := range slices.Backward(t.versions) {
		if wanted == contentOfTemplate(v.LaunchTemplateData).canonical() &&
			sameBeyondContent(v.LaunchTemplateData, t.current.LaunchTemplateData) {
			in := &ec2.ModifyLaunchTemplateInput{LaunchTemplateId: &t.id, DefaultVersion: new(versionNumber(v))}
			return append(steps, awskind.CallStep("make version "+versionNumber(v)+" the default",
				t.EC2().ModifyLaunchTemplate, in)), nil
		}
	}
	data, err := target.forTemplate(t.current.LaunchTemplateData)
	return append(steps,
		resource.Step{Name: "create a version", Run: func(ctx context.Context, token string, _ resource.Memo) error {
			_, err := t.EC2().CreateLaunchTemplateVersion(ctx, &ec2.CreateLaunchTemplateVersionInput{
				LaunchTemplateId: &t.id, LaunchTemplateData: data, ClientToken: &token,
			})
			if awsapi.HasCode(err, "IdempotentParameterMismatch") {
				return nil // an earlier try has landed, and was built on a default version that has changed since
			}
			return awsapi.Classify(err)
		}}), err
}

func versionNumber(v ec2types.LaunchTemplateVersion) string {
	return strconv.FormatInt(aws.ToInt64(v.VersionNumber), 10)
}

func (t *liveTemplate) isVersion(s launchSource) bool {
	return s.templateID == t.id || s.templateID == "" && s.templateName == t.name
}

func (t *liveTemplate) remove() []resource.Step {
	step := awskind.CallStep("delete", t.EC2().DeleteLaunchTemplate,
		&ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &t.id}, templateIDNotFound)
	return []resource.Step{t.onceUnused(t.isVersion, step)}
}

// prune needs no care for $Latest, which is always among the spares or in use.
func (t *liveTemplate) prune(ctx context.Context) ([]resource.Step, error) {
	var old []string
	for _, v := range t.versions {
		if !aws.ToBool(v.DefaultVersion) {
			old = append(old, versionNumber(v))
		}
	}
	if len(old) <= spareVersions {
		return nil, nil
	}
	users, err := t.launchUsers(ctx, t.isVersion)
	version := func(s launchSource) string { return s.version }
	if err != nil || len(beyondSpares(old, users, version)) == 0 {
		return nil, err
	}
	for group := range users {
		refresh, err := t.latestRefresh(ctx, group)
		if err != nil {
			return nil, err
		}
		if goal := refresh.DesiredConfiguration; goal != nil && isUnderWay(refresh) {
			sources := append(sourcesOfPolicy(goal.MixedInstancesPolicy), sourceOf(nil, goal.LaunchTemplate))
			users[group] = append(users[group],
				slices.DeleteFunc(sources, func(s launchSource) bool { return !t.isVersion(s) })...)
		}
	}
	var steps []resource.Step
	for numbers := range slices.Chunk(beyondSpares(old, users, version), versionsPerCall) {
		steps = append(steps, t.removeVersions(numbers))
	}
	return steps, nil
}

func (t *liveTemplate) removeVersions(numbers []string) resource.Step {
	return resource.Step{Name: "delete version " + awskind.ListSome(numbers),
		Run: func(ctx context.Context, _ string, _ resource.Memo) error {
			out, err := t.EC2().DeleteLaunchTemplateVersions(ctx, &ec2.DeleteLaunchTemplateVersionsInput{
				LaunchTemplateId: &t.id, Versions: numbers,
			})
			if err != nil {
				return awsapi.Classify(err)
			}
			for _, kept := range out.UnsuccessfullyDeletedLaunchTemplateVersions {
				if e := kept.ResponseError; e != nil &&
					e.Code != ec2types.LaunchTemplateErrorCodeLaunchTemplateVersionDoesNotExist {
					return fmt.Errorf("version %d stays: %s: %s", aws.ToInt64(kept.VersionNumber), e.Code,
						aws.ToString(e.Message))
				}
			}
			return nil
		}}
}
