package scale_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/infra/lab/scalesim"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/resource/kindtest"
)

const startRefresh = "autoscaling:StartInstanceRefresh"

func rolling(kind, instanceType string) string {
	return launchItem(kind, instanceType) + groupItem(kind, "instance_refresh: {min_healthy_percentage: 50}",
		"allow_disruption: true")
}

// instanceVersions lists the template versions of a group's instances.
func (a *account) instanceVersions(group string) []string {
	var versions []string
	for _, instance := range a.group(group).Instances {
		versions = append(versions, *instance.LaunchTemplate.Version)
	}
	return versions
}

func waitedAtLeast(t *testing.T, least time.Duration, run func()) {
	t.Helper()
	start := time.Now()
	run()
	if took := time.Since(start); took < least {
		t.Fatalf("it ended after %v, before the %v that it takes", took, least)
	}
}

var overTime = scenarios{
	"an account without launch configurations is pointed to templates": func(t *testing.T, a *account) {
		a.sim.NoLaunchConfigurations = true
		kindtest.Is(t, a.Ensure(launchItem("launch_configuration", "t3.micro")), "failed", "launch_template",
			"not available in your account")
		equal(t, "tries", a.probe.Writes(), 1)
		a.writes(launchItem("launch_template", "t3.micro"), "CreateLaunchTemplate")
	},
	"a group is created with its hooks, fills, drains and goes": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.micro"))
		waitedAtLeast(t, scalesim.LaunchTime, func() {
			a.writes(groupItem("launch_template", ""), "CreateAutoScalingGroup")
		})
		equal(t, "hooks", a.hooks("web"), []string{"muster-launch 300 CONTINUE", "muster-terminate 300 CONTINUE"})
		a.refuses(item("launch_template", "name: web, state: absent, wait_timeout: 3s"), "still used by the group web")
		// Even with nobody waiting, the deletion is sent, and only once the instances have drained.
		waitedAtLeast(t, scalesim.TerminateTime, func() {
			a.writes(item("auto_scaling_group", "name: web, state: absent, wait: false"), "UpdateAutoScalingGroup",
				"DeleteAutoScalingGroup")
		})
		waitedAtLeast(t, scalesim.DeleteTime+scalesim.LaunchTime, func() {
			a.writes(groupItem("launch_template", ""), "CreateAutoScalingGroup")
		})
	},
	"a group that cannot fill says why": func(t *testing.T, a *account) {
		a.sim.LaunchFailure = "The key pair 'ops' does not exist"
		kindtest.Done(t, a.Ensure(launchItem("launch_template", "t3.micro")+
			groupItem("launch_template", "wait_for_instances: false")), "create")
		a.refuses(groupItem("launch_template", "wait_timeout: 3s"), "0 of 1 instances", "key pair")
	},
	"a configuration is deleted once its group has gone": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_configuration", "t3.micro") + groupItem("launch_configuration", ""))
		a.writes(item("launch_configuration", "name: web, state: absent")+item("auto_scaling_group",
			"name: web, state: absent, wait: false"),
			"UpdateAutoScalingGroup", "DeleteAutoScalingGroup", "DeleteLaunchConfiguration")
		equal(t, "configurations", len(a.configurations()), 0)
	},
	"a new version is rolled out once": func(t *testing.T, a *account) {
		a.converge(rolling("launch_configuration", "t3.micro"))
		equal(t, "refreshes", a.probe.Count(startRefresh), 0)
		a.converge(launchItem("launch_configuration", "t3.large"))
		a.refuses(groupItem("launch_configuration", "instance_refresh: {}"), "allow_disruption")
		waitedAtLeast(t, scalesim.RefreshTime, func() {
			a.writes(rolling("launch_configuration", "t3.large"), "UpdateAutoScalingGroup", "StartInstanceRefresh")
		})
		g := a.group("web")
		equal(t, "the instance's configuration", *g.Instances[0].LaunchConfigurationName, *g.LaunchConfigurationName)
	},
	"a failed refresh fails the event, and the next starts another": func(t *testing.T, a *account) {
		a.converge(rolling("launch_template", "t3.micro"))
		a.sim.RefreshFailure = "instances failed their health checks"
		a.probe.LoseReply(wire.Op(startRefresh), 1)
		kindtest.Is(t, a.Ensure(rolling("launch_template", "t3.large")), "failed", "instance refresh", "health checks")
		equal(t, "refreshes", a.probe.Count(startRefresh), 1)
		a.sim.RefreshFailure = ""
		calls := a.writes(groupItem("launch_template", "instance_refresh: {skip_matching: false}",
			"allow_disruption: true"), "StartInstanceRefresh")
		equal(t, "SkipMatching", parameters(calls[0]).Get("Preferences.SkipMatching"), "false")
		equal(t, "versions", a.instanceVersions("web"), []string{"2"})
	},
	"a roll survives a death after each write": func(t *testing.T, a *account) {
		a.converge(rolling("launch_template", "t3.nano"))
		for i, op := range []string{
			"ec2:CreateLaunchTemplateVersion", "ec2:ModifyLaunchTemplate", "autoscaling:UpdateAutoScalingGroup",
			startRefresh,
		} {
			a.survives(op, rolling("launch_template", fmt.Sprintf("m5.%dxlarge", 2<<i)), "CreateLaunchTemplateVersion",
				"ModifyLaunchTemplate", "UpdateAutoScalingGroup", "StartInstanceRefresh")
			equal(t, "versions", a.instanceVersions("web"), []string{fmt.Sprint(i + 2)})
		}
	},
	"a death after a creation leaves no twin and nothing unowned": func(_ *testing.T, a *account) {
		a.survives("ec2:CreateSecurityGroup",
			item("security_group", "name: web, vpc: prod, rules: [{proto: all, self: true}]"), "CreateSecurityGroup",
			"AuthorizeSecurityGroupIngress")
		a.survives("elasticloadbalancing:CreateLoadBalancer",
			item("elb_classic_lb", "name: web, subnets: a, idle_timeout: 5, listeners: ["+tcp80+"]"),
			"CreateLoadBalancer", "ModifyLoadBalancerAttributes")
		a.survives("ec2:CreateLaunchTemplate", launchItem("launch_template", "t3.micro"), "CreateLaunchTemplate")
		a.survives("autoscaling:CreateLaunchConfiguration", launchItem("launch_configuration", "t3.micro"),
			"CreateLaunchConfiguration")
		a.survives("autoscaling:CreateAutoScalingGroup", groupItem("launch_template", ""), "CreateAutoScalingGroup")
		a.writes(item("launch_configuration", "name: web, state: absent"), "DeleteLaunchConfiguration")
	},
	"a token that an earlier try has spent on other data fails no event": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.nano"))
		var spent string
		a.probe.Intercept(wire.Op("ec2:CreateLaunchTemplateVersion"), wire.Always,
			func(w http.ResponseWriter, r *http.Request, _ wire.Call, next http.Handler) {
				switch token := r.FormValue("ClientToken"); spent {
				case "":
					spent = token
					panic(http.ErrAbortHandler)
				case token:
					http.Error(w, "<Response><Errors><Error><Code>IdempotentParameterMismatch</Code></Error></Errors></Response>",
						http.StatusBadRequest)
				default:
					next.ServeHTTP(w, r)
				}
			})
		kindtest.Done(t, a.Ensure(launchItem("launch_template", "t3.large")), "update")
		numbers, current := a.versions("web")
		equal(t, "versions", numbers, []int64{1, 2})
		equal(t, "instance type", current.InstanceType, ec2types.InstanceTypeT3Large)
	},
	"template versions in use are not pruned": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.nano") + groupItem("launch_template", ""))
		a.converge(launchItem("launch_template", "t3.micro") + groupItem("launch_template", ""))
		must(a.autoscaling.StartInstanceRefresh(t.Context(), &autoscaling.StartInstanceRefreshInput{
			AutoScalingGroupName: new("web"),
			DesiredConfiguration: &astypes.DesiredConfiguration{LaunchTemplate: &astypes.LaunchTemplateSpecification{
				LaunchTemplateId: a.group("web").LaunchTemplate.LaunchTemplateId, Version: new("3"),
			}},
		}))
		for size := 3; size <= 8; size++ {
			kindtest.Done(t, a.Ensure(launchItem("launch_template", fmt.Sprintf("m5.%dxlarge", size))), "update")
		}
		// An instance has 1, the group 2, and the refresh 3.
		numbers, _ := a.versions("web")
		equal(t, "versions", numbers, []int64{1, 2, 3, 5, 6, 7, 8})
	},
	"reads that lag cause no second write and no false miss": func(_ *testing.T, a *account) {
		a.lag("autoscaling:DescribeLaunchConfigurations", 0, 3)
		a.writes(launchItem("launch_configuration", "t3.micro"), "CreateLaunchConfiguration")
		// The read after the creation finds the group, and the next item's lookup does not.
		a.lag("ec2:DescribeSecurityGroups", 1, 2)
		a.writes(item("security_group", "name: web, vpc: prod")+item("launch_template",
			"name: web, vpc: prod, security_groups: web, instance_type: t3.micro, "+anImage),
			"CreateSecurityGroup", "CreateLaunchTemplate")
	},
	"groups that name each other come down": func(t *testing.T, a *account) {
		group := func(name, fields string) string { return item("security_group", "name: "+name+", vpc: prod, "+fields) }
		naming := func(peer string) string {
			return strings.ReplaceAll("rules: [R], rules_egress: [R]", "R", "{ports: [1], group_name: "+peer+"}")
		}
		a.converge(group("web", "state: present") + group("db", naming("web")) + group("web", naming("db")))
		a.converge(group("web", "state: absent") + group("db", "state: absent"))
		if a.securityGroup("web") != nil || a.securityGroup("db") != nil {
			t.Fatal("a group is left")
		}
	},
	"a deletion touches neither a stranger's rule nor traffic in use": func(t *testing.T, a *account) {
		a.converge(item("security_group", "name: web, vpc: prod") + item("security_group",
			"name: db, vpc: prod, rules: [{ports: [1], group_name: web}]") +
			item("elb_classic_lb", "name: web, subnets: a, security_group_names: web, listeners: ["+tcp80+"]"))
		blockedBy := func(words string) {
			t.Helper()
			calls := a.writesDuring(func() {
				kindtest.Is(t, a.Ensure(item("security_group", "name: web, vpc: prod, state: absent, "+
					"wait_timeout: 10s")), "failed", words)
			})
			equal(t, "other writes", slices.DeleteFunc(actionsOf(calls), func(action string) bool {
				return action == "DeleteSecurityGroup"
			}), nil)
		}
		blockedBy("still used by eni-")
		a.converge(item("elb_classic_lb", "name: web, state: absent"))
		time.Sleep(scalesim.InterfaceLinger)
		theirs := a.newSecurityGroup(a.vpc, "theirs")
		must(a.ec2.AuthorizeSecurityGroupIngress(t.Context(),
			&ec2.AuthorizeSecurityGroupIngressInput{GroupId: &theirs, IpPermissions: []ec2types.IpPermission{
				{
					IpProtocol: new("-1"), UserIdGroupPairs: []ec2types.UserIdGroupPair{
						{GroupId: a.securityGroup("web").GroupId},
					},
				},
			}}))
		blockedBy("a rule of " + theirs)
	},
}

// survives kills a worker once op has taken effect, delivers its event to another, and compares the writes of both.
func (a *account) survives(op, items string, actions ...string) {
	a.t.Helper()
	event, first := kindtest.Event(""), a.Start(kindtest.Rule(items))
	a.probe.LoseReply(func(call wire.Call) bool {
		if call.Op == op {
			first.CrashAfter(1)
		}
		return call.Op == op
	}, 1)
	calls := a.writesDuring(func() {
		first.Apply(event)
		equal(a.t, "died", first.Crashed(), true)
		kindtest.Is(a.t, a.Start(kindtest.Rule(items)).Apply(event), "done")
	})
	equal(a.t, "writes", slices.DeleteFunc(actionsOf(calls), func(action string) bool {
		return action == "DeleteLaunchTemplateVersions"
	}), actions)
}
