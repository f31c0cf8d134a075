package cleanup_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/events"
	"github.com/muster/muster/infra/lab/awsseed"
	"github.com/muster/muster/infra/lab/wire"
	"github.com/muster/muster/shared/internal/dispatch"
	"github.com/muster/muster/shared/internal/providers/aws/awsapi"
	"github.com/muster/muster/shared/internal/providers/aws/awskind"
	"github.com/muster/muster/shared/internal/providers/aws/awstest"
	"github.com/muster/muster/shared/internal/providers/aws/cleanup"
	"github.com/muster/muster/shared/internal/providers/aws/source"
	"github.com/muster/muster/shared/internal/resource"
	"github.com/muster/muster/shared/internal/resource/kindtest"
)

const dev = "env=dev"

// inDev is an item for all that has the tag env=dev.
func inDev(kind, fields string) string {
	return "- " + kind + ": {" + fields + "}\n  find: {tags: {env: dev}, grace: 0s}"
}

var traps = scenarios{
	"instances that are protected or managed stay": func(_ *testing.T, a *account) {
		plain := a.launch(ec2.RunInstancesInput{}, dev)
		noStop := a.launch(ec2.RunInstancesInput{DisableApiStop: new(true)}, dev)
		noEnd := a.launch(ec2.RunInstancesInput{}, dev)
		awstest.Must(a.ec2.ModifyInstanceAttribute(a.ctx, &ec2.ModifyInstanceAttributeInput{
			InstanceId: &noEnd, DisableApiTermination: &ec2types.AttributeBooleanValue{Value: new(true)},
		}))
		member := a.tag(a.group(a.newGroup("web")).Instances[0].InstanceId, dev)
		node := a.launch(ec2.RunInstancesInput{}, dev, "kubernetes.io/cluster/prod=owned")
		a.changes(inDev("ec2_instance", "state: stopped"), []string{plain, noEnd},
			map[string]string{noStop: "protected from stops", member: "Auto Scaling group", node: "Kubernetes"})
		a.changes(inDev("ec2_instance", "state: absent"), []string{plain},
			map[string]string{
				noStop: "protected from stops", noEnd: "protected from termination", member: "Auto Scaling group",
			})
		a.changes(inDev("ec2_instance", "tags: {seen: 1}"), []string{noStop, noEnd, member, node}, nil)
	},
	"a spot instance goes by its request": func(_ *testing.T, a *account) {
		// The SDK cannot read moto's spot requests, so the probe answers for them.
		request := func(sort ec2types.SpotInstanceType) string {
			id := a.launch(ec2.RunInstancesInput{}, dev)
			tag := "<instanceId>" + id + "</instanceId>"
			a.rewrite("ec2:DescribeInstances", tag,
				tag+"<instanceLifecycle>spot</instanceLifecycle><spotInstanceRequestId>sir-1</spotInstanceRequestId>")
			answer := func(w http.ResponseWriter, _ *http.Request, _ wire.Call, _ http.Handler) {
				fmt.Fprintf(w, "<DescribeSpotInstanceRequestsResponse><spotInstanceRequestSet><item><type>%s</type>"+
					"<state>active</state></item></spotInstanceRequestSet></DescribeSpotInstanceRequestsResponse>", sort)
			}
			a.probe.Intercept(wire.Op("ec2:DescribeSpotInstanceRequests"), wire.Always, answer)
			return id
		}
		once := request(ec2types.SpotInstanceTypeOneTime)
		a.changes(inDev("ec2_instance", "state: stopped"), nil, map[string]string{once: "cannot be stopped"})
		a.changes(inDev("ec2_instance", "state: absent"), []string{once}, nil)
		a.probe.Clear()
		persistent := request(ec2types.SpotInstanceTypePersistent)
		a.changes(inDev("ec2_instance", "state: absent"), nil, map[string]string{persistent: "would launch another"})
		a.changes(inDev("ec2_instance", "state: stopped"), []string{persistent}, nil)
	},
	"one instance by its id": func(t *testing.T, a *account) {
		id := a.launch(ec2.RunInstancesInput{}, dev)
		item := func(fields string) string { return "- ec2_instance: {instance_id: " + id + ", " + fields + "}" }
		a.changes(item("tags: {a: b}"), []string{id}, nil)
		a.changes(item("state: stopped, tags: {c: d}"), []string{id}, nil)
		awstest.Equal(t, "number of tags", len(a.instance(id).Tags), 3)
		a.changes(inDev("ec2_instance", "state: restored"), []string{id}, nil)
		a.tag(&id, "muster-owner=other")
		kindtest.Is(t, a.Ensure(item("state: stopped")), dispatch.Failed, "adopt")
		if err := a.Load(kindtest.Rule(item("state: running") + "\n  ttl: 1h")); err == nil {
			t.Error("a ttl that nothing would keep was accepted")
		}
		a.tag(&id, "Muster-Keep=yes")
		kindtest.Is(t, a.Ensure(item("state: absent")), dispatch.Failed, "muster-keep")
		awstest.Equal(t, "state", a.instance(id).State.Name, "running")
		a.changes("- ec2_instance: {instance_id: i-00000000, state: absent}", nil, nil)
	},
	"a fleet's list tags its instance, and takes no ownership": func(t *testing.T, a *account) {
		id := *a.group(a.newGroup("web")).Instances[0].InstanceId
		h := awstest.Harness(t, a.service, func(c *awsapi.Cloud) []*resource.Kind { return cleanup.Extend(c, nil) },
			source.New)
		const fleet = "fleets:\n- name: web\n  aws: {auto_scaling_group: web}\n" +
			"  after_join: [{ec2_instance: {tags: {joined: '${{ instance.group }}'}}}]"
		launched := events.Event{
			ID: "1", Source: "aws.ec2", Type: "EC2 Instance State-change Notification",
			Data: []byte(`{"instance-id": "` + id + `", "state": "running"}`),
		}
		kindtest.Is(t, h.Start(fleet).Apply(launched), dispatch.Done)
		tags := awskind.TagsFromEC2(a.instance(id).Tags)
		awstest.Equal(t, "tags", []resource.Text{tags["joined"], tags["muster-owner"]}, []resource.Text{"web", ""})
	},
	"another region is looked at only when it is named": func(t *testing.T, a *account) {
		home, cfg := a.launch(ec2.RunInstancesInput{}, dev), awstest.Config(a.service)
		cfg.Region = "eu-west-1"
		a.ec2 = ec2.NewFromConfig(cfg)
		abroad := a.launch(ec2.RunInstancesInput{}, dev)
		a.changes(inDev("ec2_instance", "state: stopped"), []string{home}, nil)
		both := inDev("ec2_instance", "state: stopped, region: '${{ item }}'") + "\n  for_each: [us-east-1, eu-west-1]"
		a.changes(both, []string{abroad + " in eu-west-1"}, nil)
		awstest.Equal(t, "state", a.instance(abroad).State.Name, "stopped")
	},
	"a volume goes after one snapshot, also when a reply is lost": func(t *testing.T, a *account) {
		loose, attached, claimed := a.newVolume(dev), a.newVolume(dev), a.newVolume(dev,
			"kubernetes.io/created-for/pvc/name=data")
		awstest.Must(a.ec2.AttachVolume(a.ctx, &ec2.AttachVolumeInput{
			VolumeId: &attached, InstanceId: new(a.launch(ec2.RunInstancesInput{})), Device: new("/dev/sdf"),
		}))
		a.probe.LoseReply(wire.Op("ec2:CreateSnapshot"), 1)
		a.changes(inDev("ebs_volume", "state: absent"), []string{loose},
			map[string]string{loose: "holds its data", attached: "attached to i-", claimed: "Kubernetes"})
		awstest.Equal(t, "snapshots", len(a.snapshots("tag:muster-snapshot-of", loose)), 1)
		a.changes(inDev("ebs_snapshot", "state: absent"), nil, nil)

		unsaved := a.newVolume(dev)
		a.changes(inDev("ebs_volume", "state: absent, snapshot: false"), []string{unsaved}, nil)
		awstest.Equal(t, "snapshots", len(a.snapshots("volume-id", unsaved)), 0)
	},
	"a volume stays unless its snapshot completes, and the next run takes a new one": func(t *testing.T, a *account) {
		volume := a.newVolume(dev)
		for state, why := range map[string]string{"pending": "is not complete yet", "error": "in the state error"} {
			lift := a.rewrite("ec2:DescribeSnapshots", ">completed<", ">"+state+"<")
			kindtest.Is(t, a.Ensure(inDev("ebs_volume", "state: absent, wait_timeout: 2s")), dispatch.Failed, why)
			lift()
			time.Sleep(time.Hour)
		}
		awstest.Equal(t, "deletions", a.probe.Count("ec2:DeleteVolume"), 0)
		a.changes(inDev("ebs_volume", "state: absent"), []string{volume}, nil)
		awstest.Equal(t, "snapshots", len(a.snapshots("volume-id", volume)), 3)
	},
	"snapshots that are used, shared or a backup's stay": func(_ *testing.T, a *account) {
		free, shared, templated := a.newSnapshot(dev), a.newSnapshot(dev), a.newSnapshot(dev)
		backup := a.newSnapshot(dev, "aws:backup:source-resource=vol")
		image, behind := a.newImage("web")
		a.tag(&behind, dev)
		awstest.Must(a.ec2.ModifySnapshotAttribute(a.ctx, &ec2.ModifySnapshotAttributeInput{
			SnapshotId: &shared, Attribute: "createVolumePermission", OperationType: "add",
			UserIds: []string{"111122223333"},
		}))
		a.newTemplate(
			ec2types.RequestLaunchTemplateData{BlockDeviceMappings: []ec2types.LaunchTemplateBlockDeviceMappingRequest{
				{DeviceName: new("/dev/sdf"), Ebs: &ec2types.LaunchTemplateEbsBlockDeviceRequest{SnapshotId: &templated}},
			}})
		a.changes(inDev("ebs_snapshot", "state: absent"), []string{free},
			map[string]string{shared: "shared", backup: "AWS Backup", behind: image, templated: "launch template"})
	},
	"images that are used, shared or protected stay, and the others go with their snapshots": func(t *testing.T, a *account) {
		image, snapshot := map[string]string{}, map[string]string{}
		for _, name := range []string{
			"free", "kept-snapshot", "running", "templated", "configured", "shared", "protected",
		} {
			image[name], snapshot[name] = a.newImage("web-" + name)
		}
		a.newImage("db")
		a.tag(new(snapshot["kept-snapshot"]), "MUSTER-KEEP=yes")
		a.launch(ec2.RunInstancesInput{ImageId: new(image["running"])})
		a.newTemplate(ec2types.RequestLaunchTemplateData{ImageId: new(image["templated"])})
		awstest.Must(a.ec2.CreateLaunchTemplateVersion(a.ctx, &ec2.CreateLaunchTemplateVersionInput{
			LaunchTemplateName: new("web"),
			LaunchTemplateData: &ec2types.RequestLaunchTemplateData{ImageId: new(awsseed.Image)},
		}))
		a.newConfiguration("web", image["configured"])
		awstest.Must(a.ec2.ModifyImageAttribute(a.ctx, &ec2.ModifyImageAttributeInput{
			ImageId: new(image["shared"]), LaunchPermission: &ec2types.LaunchPermissionModifications{
				Add: []ec2types.LaunchPermission{{UserId: new("111122223333")}},
			},
		}))
		const name = "<name>web-protected</name>"
		a.rewrite("ec2:DescribeImages",
			name, name+"<deregistrationProtection>enabled-without-cooldown</deregistrationProtection>")

		const item = "- ami: {state: absent}\n  find: {name: web-*}"
		lift := a.probe.Fail(wire.Op("ec2:DescribeLaunchTemplateVersions"), wire.Denied, wire.Always)
		kindtest.Is(t, a.Ensure(item), dispatch.Failed, "read what launch templates use")
		awstest.Equal(t, "writes", a.probe.Writes(), 0)
		lift()
		a.probe.LoseReply(wire.Op("ec2:DeregisterImage"), 1)
		a.changes(item, []string{image["free"], image["kept-snapshot"]}, map[string]string{
			image["running"]: "the instance i-", image["templated"]: "version 1 of the launch template web",
			image["configured"]: "launch configuration web", image["shared"]: "shared", image["protected"]: "protected",
			image["kept-snapshot"]: snapshot["kept-snapshot"] + " stays",
		})
		for name, id := range snapshot {
			awstest.Equal(t, "the snapshot of "+name+" has gone", len(a.snapshots("snapshot-id", id)) == 0, name == "free")
		}
	},
	"a NAT gateway's address and an attached interface are in use": func(_ *testing.T, a *account) {
		free, nat := a.newAddress(dev), a.newAddress(dev)
		awstest.Must(a.ec2.CreateNatGateway(a.ctx, &ec2.CreateNatGatewayInput{SubnetId: a.subnet(), AllocationId: &nat}))
		a.changes(inDev("elastic_ip", "state: absent"), []string{free}, map[string]string{nat: "associated with eni-"})

		loose, attached, lambda := a.newInterface(dev), a.newInterface(dev), a.newInterface(dev)
		awstest.Must(a.ec2.AttachNetworkInterface(a.ctx, &ec2.AttachNetworkInterfaceInput{
			NetworkInterfaceId: &attached, InstanceId: new(a.launch(ec2.RunInstancesInput{})), DeviceIndex: new(int32(1)),
		}))
		tag := "<networkInterfaceId>" + lambda + "</networkInterfaceId>"
		a.rewrite("ec2:DescribeNetworkInterfaces", tag,
			tag+"<operator><managed>true</managed><principal>eks</principal></operator>")
		a.changes(inDev("network_interface", "state: absent"), []string{loose}, map[string]string{
			attached: "in-use", lambda: "manages it",
		})
	},
	"a group gets its sizes back, unless someone has resized it": func(t *testing.T, a *account) {
		for _, name := range []string{"web", "resized", "kept", "protected"} {
			a.newGroup(name, dev)
		}
		a.newGroup("nodes", dev, "eks:nodegroup-name=a")
		a.tag(a.group("kept").Instances[0].InstanceId, "Muster-keep=yes")
		awstest.Must(a.scaling.SetInstanceProtection(a.ctx, &autoscaling.SetInstanceProtectionInput{
			AutoScalingGroupName: new("protected"),
			InstanceIds:          []string{*a.group("protected").Instances[0].InstanceId}, ProtectedFromScaleIn: new(true),
		}))
		stop := inDev("auto_scaling_group", "state: stopped")
		kindtest.Is(t, a.Ensure(stop+"\n  max: 3"), dispatch.Pending, "would stop 4")
		a.changes(stop, []string{"web", "resized"}, map[string]string{
			"kept": "muster-keep", "protected": "scaling in", "nodes": "Kubernetes",
		})
		a.changes(stop, nil, nil)
		a.resize("resized", 0, 1, 1)
		a.changes(strings.Replace(stop, "stopped", "restored", 1), []string{"web"}, nil)
		awstest.Equal(t, "sizes", [][3]int32{a.sizes("web"), a.sizes("resized")}, [][3]int32{{1, 2, 3}, {0, 1, 1}})
	},
	"a group with a protected instance stays": func(_ *testing.T, a *account) {
		on := &ec2types.AttributeBooleanValue{Value: new(true)}
		for name, in := range map[string]*ec2.ModifyInstanceAttributeInput{
			"no-stop": {DisableApiStop: on}, "no-end": {DisableApiTermination: on},
		} {
			in.InstanceId = a.group(a.newGroup(name, dev)).Instances[1].InstanceId
			awstest.Must(a.ec2.ModifyInstanceAttribute(a.ctx, in))
		}
		a.changes(inDev("auto_scaling_group", "state: stopped"), []string{a.newGroup("web", dev)},
			map[string]string{"no-stop": "protected from stops", "no-end": "protected from termination"})
	},
	"launch configurations that are used, or muster's, stay": func(t *testing.T, a *account) {
		a.newGroup("web")
		old, version := a.newConfiguration("old", awsseed.Image), a.newConfiguration("api-v2-0123abcd", awsseed.Image)
		a.changes("- launch_configuration: {state: absent}\n  find: {name: '*'}", []string{old},
			map[string]string{"for-web": "the group web", version: "muster made"})
		left := awstest.Must(a.scaling.DescribeLaunchConfigurations(a.ctx,
			&autoscaling.DescribeLaunchConfigurationsInput{}))
		awstest.Equal(t, "configurations", len(left.LaunchConfigurations), 2)
	},
}

func (a *account) newTemplate(data ec2types.RequestLaunchTemplateData) {
	awstest.Must(a.ec2.CreateLaunchTemplate(a.ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: new("web"), LaunchTemplateData: &data,
	}))
}
