package scale_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"

	"github.com/muster/muster/infra/lab/awsseed"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/resource/kindtest"
)

var onMoto = scenarios{
	"only the differing rules are written": func(t *testing.T, a *account) {
		peer := a.newSecurityGroup(a.vpc, "peer")
		a.newSecurityGroup(a.newVPC("other"), "peer")
		group := func(rules string) string {
			return item("security_group",
				"name: web, vpc: prod, rules: [{proto: all, self: true}, {proto: icmp, group_name: peer}, "+rules+"]")
		}
		a.converge(group("{ports: [80, 30000-32000], cidr_ip: 10.1.2.3/8}, {proto: 17, from_port: 53, to_port: 53, " +
			"cidr_ipv6: '2001:DB8::/32'}"))
		own := *a.securityGroup("web").GroupId
		equal(t, "rules", rulesOf(a.securityGroup("web").IpPermissions),
			sorted("-1 0-0 "+own, "icmp -1--1 "+peer, "tcp 80-80 10.0.0.0/8", "tcp 30000-32000 10.0.0.0/8",
				"udp 53-53 2001:db8::/32"))

		// The group's own name and id are other spellings of self.
		rest := "{proto: -1, group_name: web, group_id: " + own +
			"}, {proto: udp, ports: [53], cidr_ipv6: '2001:db8::/32'}, {ports: [443, 30000-32000], cidr_ip: 10.0.0.0/8"
		calls := a.writes(group(rest+"}"), "AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress")
		for i, port := range []string{"443", "80"} {
			sent := parameters(calls[i])
			equal(t, "ports sent", []string{sent.Get("IpPermissions.1.FromPort"),
				sent.Get("IpPermissions.2.IpProtocol")}, []string{port, ""})
		}
		a.writes(group(rest+", rule_desc: from the office}"), "UpdateSecurityGroupRuleDescriptionsIngress")
		a.writes(group(rest+"}"), "UpdateSecurityGroupRuleDescriptionsIngress")
	},
	"rules are taken as ec2_group spells them": func(t *testing.T, a *account) {
		a.converge(item("security_group",
			"name: web, vpc: prod, rules: [{proto: all, from_port: all, to_port: all, group_name: web}, "+
				"{ports: 80, cidr_ip: 0.0.0.0/0}, {ports: 30000-32000, cidr_ip: 0.0.0.0/0}, {proto: icmp, "+
				"from_port: 8, to_port: -1, cidr_ip: 10.0.0.0/8}]"))
		g := a.securityGroup("web")
		equal(t, "rules", rulesOf(g.IpPermissions),
			sorted("-1 0-0 "+*g.GroupId, "tcp 80-80 0.0.0.0/0", "tcp 30000-32000 0.0.0.0/0", "icmp 8--1 10.0.0.0/8"))
	},
	"a stray rule goes only where rules are given": func(t *testing.T, a *account) {
		exact, open := item("security_group", "name: exact, vpc: prod, rules: []"), item("security_group",
			"name: open, vpc: prod, tags: {a: b}")
		a.converge(exact + open)
		for _, name := range []string{"exact", "open"} {
			must(a.ec2.AuthorizeSecurityGroupIngress(t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{
				GroupId: a.securityGroup(name).GroupId, IpProtocol: new("tcp"), FromPort: new(int32(22)),
				ToPort: new(int32(22)), CidrIp: new("0.0.0.0/0"),
			}))
		}
		a.writes(exact+open, "RevokeSecurityGroupIngress")
		equal(t, "rules", rulesOf(a.securityGroup("open").IpPermissions), []string{"tcp 22-22 0.0.0.0/0"})
	},
	"lookups name what they found": func(t *testing.T, a *account) {
		other := a.newVPC("other")
		elsewhere, twin := a.newSecurityGroup(other, "web"), a.newSubnet(other, "a", "us-east-1a", 0)
		for _, kind := range []string{"launch_configuration", "launch_template"} {
			a.refuses(item(kind, "name: web, vpc: prod, instance_type: t3.micro, security_groups: [default, web], "+
				anImage), `no security group "web"`, elsewhere, other)
		}
		a.refuses(item("elb_classic_lb", "name: web, subnets: "+a.subnet+", security_group_names: web, listeners: ["+
			tcp80+"]"), `no security group "web"`, elsewhere)
		a.refuses(item("security_group", "name: db, vpc: prod, rules: [{ports: [1], group_name: web}]"),
			`no security group "web"`, elsewhere)
		a.refuses(item("elb_classic_lb", "name: web, subnets: a, listeners: ["+tcp80+"]"), "2 subnets", a.subnet, twin)
		a.refuses(item("elb_classic_lb", "name: web, vpc: prod, subnets: "+twin+", listeners: ["+tcp80+"]"),
			"found elsewhere", other)
		a.refuses(item("launch_template", "name: web, instance_type: t3.micro, security_groups: default, "+anImage),
			"security groups in the region", a.vpc, other)
		a.refuses(item("elb_classic_lb", "name: web, vpc: prod, subnets: typo"), `no subnet "typo"`, a.subnet)
		a.refuses(item("launch_template", "name: web, vpc: other, security_groups: wbe"), `no security group "wbe"`,
			elsewhere)
		a.refuses(item("security_group", "name: db, vpc: 'pro*'"), `no VPC "pro*"`, `("prod")`, `("other")`)
		a.writes(item("security_group", "name: db, vpc: gone, state: absent"))
		second := a.newVPC("prod")
		a.refuses(item("security_group", "name: db, vpc: prod"), "2 VPCs", a.vpc, second)
		a.writes(item("security_group", "name: db, vpc: "+a.vpc), "CreateSecurityGroup")
		a.writes(item("security_group", "name: db"), "CreateSecurityGroup")

		lookups := a.probe.Count("ec2:DescribeSecurityGroups") + a.probe.Count("ec2:DescribeVpcs")
		a.converge(item("launch_template",
			"name: web, vpc: prod, instance_type: t3.micro, security_groups: "+elsewhere+", "+anImage))
		equal(t, "lookups for an id",
			a.probe.Count("ec2:DescribeSecurityGroups")+a.probe.Count("ec2:DescribeVpcs"), lookups)
	},
	"a balancer is updated in place": func(t *testing.T, a *account) {
		group, b := a.newSecurityGroup(a.vpc, "web"), a.newSubnet(a.vpc, "b", "us-east-1b", 1)
		balancer := func(subnets, listener, cert, more string) string {
			return item("elb_classic_lb", "name: web, vpc: prod, subnets: "+subnets+", listeners: ["+listener+
				", {protocol: ssl, load_balancer_port: 443, instance_port: 443, ssl_certificate_id: '"+certificate+cert+
				"'}], "+more)
		}
		a.writes(balancer("a", tcp80, "old", ""), "CreateLoadBalancer")
		a.writes(balancer("a", tcp80, "new", ""), "SetLoadBalancerListenerSSLCertificate")
		const toSSL = "{protocol: TCP, load_balancer_port: 80, instance_protocol: ssl, instance_port: 443}"
		calls := a.writes(balancer("a", toSSL, "new", ""), "DeleteLoadBalancerListeners", "CreateLoadBalancerListeners")
		equal(t, "instance protocol", parameters(calls[1]).Get("Listeners.member.1.InstanceProtocol"), "SSL")
		a.writes(balancer("b", toSSL, "new",
			"security_group_names: web, health_check: {ping_protocol: http, ping_port: 80, ping_path: /ok}"),
			"ApplySecurityGroupsToLoadBalancer", "ConfigureHealthCheck", "AttachLoadBalancerToSubnets",
			"DetachLoadBalancerFromSubnets")
		live := a.balancer("web")
		equal(t, "balancer", fmt.Sprint(live.Subnets, live.SecurityGroups, *live.HealthCheck.Target),
			"["+b+"] ["+group+"]HTTP:80/ok")
		equal(t, "dns_name", kindtest.Outputs(a.Ensure(item("elb_classic_lb", "name: web, state: present")),
			0)["dns_name"], any(*live.DNSName))
	},
	"a new scheme needs allow_disruption": func(t *testing.T, a *account) {
		const fields, allow = "name: web, subnets: a, listeners: [" + tcp80 + "], ", "allow_disruption: true"
		a.converge(item("elb_classic_lb", fields+"scheme: internal"))
		a.addGateway(a.vpc)
		a.writes(item("elb_classic_lb", fields, allow))
		a.refuses(item("elb_classic_lb", fields+"scheme: internet-facing"), "allow_disruption", "DNS name")
		a.refuses(item("elb_classic_lb", "name: web, scheme: internet-facing", allow), "needs subnets, listeners")
		kindtest.Done(t, a.Ensure(item("elb_classic_lb", fields+"scheme: internet-facing", allow)), "replace")
		equal(t, "scheme", *a.balancer("web").Scheme, "internet-facing")
	},
	"a changed configuration is a new version, and the group moves to it": func(t *testing.T, a *account) {
		used := func() string {
			name := *a.group("web").LaunchConfigurationName
			in := &autoscaling.DescribeLaunchConfigurationsInput{LaunchConfigurationNames: []string{name}}
			return *must(a.autoscaling.DescribeLaunchConfigurations(t.Context(), in)).LaunchConfigurations[0].InstanceType
		}
		a.converge(launchItem("launch_configuration", "t3.micro") + groupItem("launch_configuration", ""))
		for _, instanceType := range []string{"t3.large", "t3.micro"} {
			a.writes(launchItem("launch_configuration", instanceType)+groupItem("launch_configuration", ""),
				"CreateLaunchConfiguration", "UpdateAutoScalingGroup")
			equal(t, "instance type", used(), instanceType)
		}
		byOutput := strings.Replace(groupItem("launch_configuration", ""), "launch_config_name: web",
			`launch_config_name: "${{ outputs.lc.name }}"`, 1)
		a.writes(launchItem("launch_configuration", "t3.small")+"  as: lc\n"+byOutput, "CreateLaunchConfiguration",
			"UpdateAutoScalingGroup")
		equal(t, "instance type", used(), "t3.small")
		a.writes(launchItem("launch_template", "t3.micro")+groupItem("launch_template", ""), "CreateLaunchTemplate",
			"UpdateAutoScalingGroup")
	},
	"only unused configurations beyond three are pruned": func(t *testing.T, a *account) {
		for _, neighbour := range []string{"web-v1", "web-api"} {
			must(a.autoscaling.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
				LaunchConfigurationName: &neighbour, ImageId: new(awsseed.Image), InstanceType: new("t2.nano"),
			}))
		}
		types := func() (all []string) {
			for _, c := range a.configurations() {
				all = append(all, strings.TrimPrefix(*c.InstanceType, "t3."))
			}
			return all
		}
		a.converge(launchItem("launch_configuration", "t3.nano") + groupItem("launch_configuration", ""))
		for _, size := range []string{"micro", "small", "medium", "large", "xlarge"} {
			a.converge(launchItem("launch_configuration", "t3."+size))
		}
		equal(t, "kept", types(), []string{"t2.nano", "t2.nano", "nano", "small", "medium", "large", "xlarge"})
		a.converge(groupItem("launch_configuration", ""))
		kindtest.Is(t, a.Start("rules: []").Resync(), "done")
		equal(t, "kept after a sweep", types(), []string{"t2.nano", "t2.nano", "small", "medium", "large", "xlarge"})
	},
	"going back to a template's earlier content reuses its version": func(t *testing.T, a *account) {
		both := func(instanceType string) string {
			return launchItem("launch_template", instanceType) + groupItem("launch_template", "")
		}
		a.converge(both("t3.micro"))
		a.writes(both("t3.large"), "CreateLaunchTemplateVersion", "ModifyLaunchTemplate", "UpdateAutoScalingGroup")
		equal(t, "version", *a.group("web").LaunchTemplate.Version, "2")
		a.writes(both("t3.micro"), "ModifyLaunchTemplate", "UpdateAutoScalingGroup")
		equal(t, "version", *a.group("web").LaunchTemplate.Version, "1")
	},
	"a template converges where old versions cannot be deleted": func(t *testing.T, a *account) {
		for _, size := range []string{"nano", "micro", "small", "medium"} {
			a.converge(launchItem("launch_template", "t3."+size))
		}
		result := kindtest.Done(t, a.Ensure(launchItem("launch_template", "t3.large")), "update")
		if !strings.Contains(kindtest.Show(result), "not pruned") {
			t.Errorf("no note says that pruning failed:\n%s", kindtest.Show(result))
		}
		a.writes(launchItem("launch_template", "t3.large"))
	},
	"an adopted template keeps what the item does not set": func(t *testing.T, a *account) {
		must(a.ec2.CreateLaunchTemplate(t.Context(),
			&ec2.CreateLaunchTemplateInput{LaunchTemplateName: new("web"),
				LaunchTemplateData: &ec2types.RequestLaunchTemplateData{
					ImageId: new("ami-0"), InstanceType: "t3.micro",
					Placement: &ec2types.LaunchTemplatePlacementRequest{Tenancy: "dedicated"},
					BlockDeviceMappings: []ec2types.LaunchTemplateBlockDeviceMappingRequest{
						{
							DeviceName: new("/dev/sda"),
							Ebs: &ec2types.LaunchTemplateEbsBlockDeviceRequest{
								Encrypted: new(true), KmsKeyId: new("key"), VolumeInitializationRate: new(int32(100)),
							},
						},
					},
				}}))
		a.converge(item("launch_template", "name: web, "+anImage, "adopt: true"))
		_, d := a.versions("web")
		equal(t, "data", []string{
			*d.ImageId, string(d.InstanceType), string(d.Placement.Tenancy), *d.BlockDeviceMappings[0].Ebs.KmsKeyId,
		},
			[]string{awsseed.Image, "t3.micro", "dedicated", "key"})
		equal(t, "initialization rate", d.BlockDeviceMappings[0].Ebs.VolumeInitializationRate, new(int32(100)))

		withVolume := func(volume string, want ...string) {
			t.Helper()
			a.converge(item("launch_template", "name: web, "+anImage+", volumes: ["+volume+"]"))
			_, d := a.versions("web")
			var devices []string
			for _, m := range d.BlockDeviceMappings {
				devices = append(devices,
					fmt.Sprint(*m.DeviceName, " ", m.Ebs != nil, " ", m.Ebs != nil && m.Ebs.Encrypted != nil))
			}
			equal(t, "devices, whether EBS, whether encrypted", devices, want)
		}
		withVolume("{device_name: /dev/sdb, volume_size: 8}", "/dev/sda true true", "/dev/sdb true false")
		withVolume("{device_name: /dev/sdb, ephemeral: ephemeral0}", "/dev/sda true true", "/dev/sdb false false")
		withVolume("", "/dev/sda true true")
	},
	"user data is sent and never shown": func(t *testing.T, a *account) {
		const secret = "token=hunter2"
		encoded := base64.StdEncoding.EncodeToString([]byte(secret))
		var items string
		for _, kind := range []string{"launch_configuration", "launch_template"} {
			items += item(kind, "name: web, instance_type: t3.micro, user_data: "+secret+", "+anImage)
		}
		shown := kindtest.Show(a.Plan(items)) + kindtest.Show(a.Ensure(items)) + a.LedgerText()
		if strings.Contains(shown, secret) || strings.Contains(shown, encoded) || !strings.Contains(shown, "(sensitive)") {
			t.Errorf("the user data is not hidden:\n%s", shown)
		}
		_, data := a.versions("web")
		equal(t, "user data", []string{*a.configurations()[0].UserData, *data.UserData}, []string{encoded, encoded})
	},
	"a group does not miss a new default version for a read that lags": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.micro") + groupItem("launch_template", ""))
		a.lag("ec2:DescribeLaunchTemplates", 0, 3)
		kindtest.Done(t, a.Ensure(launchItem("launch_template", "t3.large")+groupItem("launch_template", "")), "update")
		equal(t, "version", *a.group("web").LaunchTemplate.Version, "2")
	},
	"a refusal to use a template names the rights that it takes": func(t *testing.T, a *account) {
		a.probe.Intercept(wire.Op("autoscaling:CreateAutoScalingGroup"), wire.Always,
			func(w http.ResponseWriter, _ *http.Request, _ wire.Call, _ http.Handler) {
				http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>You are not authorized to "+
					"use launch template: web</Message></Error></ErrorResponse>", http.StatusForbidden)
			})
		kindtest.Is(t, a.Ensure(launchItem("launch_template", "t3.micro")+groupItem("launch_template", "")), "failed",
			"iam:PassRole")
	},
	"a rerun does not undo scaling": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.micro") + groupItem("launch_template", "desired_capacity: 2"))
		equal(t, "size", *a.group("web").DesiredCapacity, 2)
		must(a.autoscaling.SetDesiredCapacity(t.Context(), &autoscaling.SetDesiredCapacityInput{
			AutoScalingGroupName: new("web"), DesiredCapacity: new(int32(3)),
		}))
		a.writes(groupItem("launch_template", "desired_capacity: 2"))
		a.writes(groupItem("launch_template", "desired_capacity: 2, health_check_period: 0, default_cooldown: 10, "+
			"termination_policies: [OldestInstance]"), "UpdateAutoScalingGroup")
		equal(t, "size", *a.group("web").DesiredCapacity, 3)
	},
	"a group's attachments, tags and others' hooks": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.micro") + item("elb_classic_lb",
			"name: front, subnets: a, listeners: ["+tcp80+"]") + groupItem("launch_template", ""))
		must(a.autoscaling.PutLifecycleHook(t.Context(), &autoscaling.PutLifecycleHookInput{
			AutoScalingGroupName: new("web"), LifecycleHookName: new("backup"),
			LifecycleTransition: new("autoscaling:EC2_INSTANCE_TERMINATING"),
		}))
		arn := must(must(awsseed.NewVPC(t.Context(), a.direct, "lb")).TargetGroup(t.Context(), "web", 80, "instance"))
		a.writes(groupItem("launch_template",
			"load_balancers: front, target_group_arns: '"+arn+"', tags: [{a: 1}, {b: 2, propagate_at_launch: false}]"),
			"CreateOrUpdateTags", "AttachLoadBalancers", "AttachLoadBalancerTargetGroups")
		inherited := map[string]bool{}
		for _, tag := range a.group("web").Tags {
			inherited[*tag.Key] = *tag.PropagateAtLaunch
		}
		equal(t, "inherited", inherited, map[string]bool{"a": true, "b": false, "muster-owner": false})
		equal(t, "members", len(must(a.elb.DescribeInstanceHealth(t.Context(),
			&elb.DescribeInstanceHealthInput{LoadBalancerName: new("front")})).InstanceStates), 1)
		a.refuses(groupItem("launch_template", "load_balancers: front, tags: {b: 2}"), "allow_disruption",
			"drains every instance")
		a.refuses(groupItem("launch_template", "target_group_arns: '"+arn+"'"), "allow_disruption", "detach front")
		a.writes(groupItem("launch_template", "lifecycle_hooks: [], tags: {b: 2}", "allow_disruption: true"),
			"CreateOrUpdateTags", "DeleteTags", "DeleteLifecycleHook", "DeleteLifecycleHook", "DetachLoadBalancers",
			"DetachLoadBalancerTargetGroups")
		a.writes(item("auto_scaling_group", "name: web, max_size: 9, tags: {b: 2}"), "UpdateAutoScalingGroup")
		equal(t, "hooks", a.hooks("web"), []string{"backup 3600 ABANDON"})
	},
	"a mixed instances policy survives a new version": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.micro"))
		must(a.autoscaling.CreateAutoScalingGroup(t.Context(), &autoscaling.CreateAutoScalingGroupInput{
			AutoScalingGroupName: new("web"), MinSize: new(int32(0)), MaxSize: new(int32(1)), VPCZoneIdentifier: &a.subnet,
			MixedInstancesPolicy: &astypes.MixedInstancesPolicy{LaunchTemplate: &astypes.LaunchTemplate{
				LaunchTemplateSpecification: &astypes.LaunchTemplateSpecification{
					LaunchTemplateName: new("web"), Version: new("1"),
				},
			}},
		}))
		a.converge(launchItem("launch_template", "t3.large") + item("auto_scaling_group",
			"name: web, launch_template: {name: web}", "adopt: true"))
		equal(t, "version", *a.group("web").MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.Version, "2")
	},
	"an item that cannot create says what it lacks": func(_ *testing.T, a *account) {
		a.refuses(item("elb_classic_lb", "name: infra, subnets: a"), "needs listeners")
		a.refuses(item("launch_template", "name: web, "+anImage), "needs instance_type")
		a.refuses(item("launch_configuration", "name: web, instance_type: t3.micro, image_filter: {name: 'amzn*'}"),
			`no available image of self matches the name "amzn*"`)
		a.refuses(item("auto_scaling_group", "name: web, min_size: 1"),
			"needs launch_template or launch_config_name, max_size, subnets")
		a.refuses(groupItem("launch_template", ""), `no launch template "web"`)
	},
	"the doctor checks lookups": func(t *testing.T, a *account) {
		a.newSecurityGroup(a.vpc, "web")
		equal(t, "findings", a.diagnose(
			item("security_group", "name: db, vpc: gone")+
				item("elb_classic_lb", "name: web, vpc: prod, subnets: [a], security_group_names: [web, later]")+
				item("launch_template", "name: web, image_filter: {name: none}")+groupItem("launch_configuration", "")),
			[]string{
				"VPC gone: problem", "VPC prod: ok", "subnets a: ok", "security group web: ok",
				"security group later: warning",
				`image with the name "none": problem`, "VPC prod: ok", "subnets a: ok",
				"what the group web launches from: warning",
			})
		equal(t, "writes", a.probe.Writes(), 0)
	},
	"the doctor names a missing balancer and a filter that matches nothing": func(t *testing.T, a *account) {
		a.converge(launchItem("launch_template", "t3.micro") + groupItem("launch_template", "tags: {host-type: node}"))
		filter := func(hostType string) string {
			return item("elb_instance", "load_balancer: later, instance_filter: {tags: {host-type: "+hostType+"}}")
		}
		equal(t, "findings", a.diagnose(filter("node")+filter("infra")), []string{
			"instances with the tags host-type: ok", "classic ELB later: warning",
			"instances with the tags host-type: warning", "classic ELB later: warning",
		})
	},
	"a role or a parameter is granted only where an item names one": func(t *testing.T, a *account) {
		granted := func(action string) (resources []string) {
			for _, s := range a.granted {
				if slices.Contains(s.Actions, action) {
					resources = append(resources, s.Resources...)
				}
			}
			return slices.Compact(resources)
		}
		a.converge(launchItem("launch_template", "t3.micro") + groupItem("launch_template", ""))
		equal(t, "grants", append(granted("iam:PassRole"), granted("ssm:GetParameters")...), nil)
		a.converge(item("launch_template",
			"name: web, instance_type: t3.micro, instance_profile_name: web, image_id: 'resolve:ssm:/images/web:3'"))
		equal(t, "grants", append(granted("iam:PassRole"), granted("ssm:GetParameters")...), []string{
			"arn:*:iam::*:role/*", "arn:*:ssm:*:*:parameter/images/web",
		})
	},
}
